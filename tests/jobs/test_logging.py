import asyncio
import contextvars
import logging
import threading

import pytest
from asgiref.sync import async_to_sync, sync_to_async

import taskevents
from taskevents.logging import Handler
from taskevents.models import Event
from tests.core.reading import events, state

pytestmark = pytest.mark.every_database

logger = logging.getLogger("shop")


@pytest.fixture(autouse=True)
def handler(transactional_db):
    logging.root.addHandler(handler := Handler())
    yield handler
    logging.root.removeHandler(handler)


def filed(task):
    rows = Event.objects.filter(task=task, type="task.diagnostic").order_by("seq")
    return list(rows.values_list("diagnostics", flat=True))


def test_only_operators_get_the_records_of_a_run(client, user):
    task = taskevents.create("import", owner=user)
    logger.warning("Before")
    with taskevents.claim(task):
        logger.warning("Token %s", "hunter2\0\ud800")
        logger.error("Broke", exc_info=ValueError("hunter2"))
    logger.warning("After")
    first, second = filed(task)
    assert first.startswith("WARNING shop: Token hunter2")
    assert second == "ERROR shop: Broke\nValueError: hunter2"
    assert [row.kind for row in Event.objects.filter(type="task.diagnostic").order_by("seq")] == [
        "log",
        "error",
    ]
    client.force_login(user)
    shown = client.get(f"/tasks/{task.id}/events/")
    assert (len(shown.json()["events"]), b"hunter2" in shown.content) == (5, False)


def test_concurrent_and_nested_runs_each_get_their_own():
    outer, first, second = (taskevents.create(name) for name in ("outer", "first", "second"))

    async def work(task, together):
        async with taskevents.claim(task):
            await together.wait()
            logger.warning(task.name)
            await sync_to_async(logger.warning)("sync")

    async def both():
        together = asyncio.Barrier(2)
        await asyncio.gather(work(first, together), work(second, together))

    with taskevents.claim(outer):
        async_to_sync(both)()
        thread = threading.Thread(target=contextvars.copy_context().run, args=(logger.warning, "thread"))
        thread.start()
        thread.join()
    assert filed(outer) == ["WARNING shop: thread"]
    for task in (first, second):
        assert filed(task) == [f"WARNING shop: {task.name}", "WARNING shop: sync"]


def test_the_sites_level_and_format_apply(handler):
    handler.setLevel("ERROR")
    handler.setFormatter(logging.Formatter("<%(message)s>"))
    with taskevents.claim(task := taskevents.create("import")):
        logger.warning("Quiet")
        logger.error("Loud")
    assert filed(task) == ["<Loud>"]


def test_logging_never_raises_into_the_job(handler, capsys):
    with taskevents.claim(task := taskevents.create("import")) as run:
        handler.handle(logging.makeLogRecord({"msg": "%d", "args": ("no number",)}))
        taskevents.cancel(task)
        logger.warning("Tidying up")
        run.check()
    assert (filed(task), state(task)["status"]) == (["WARNING shop: Tidying up"], "cancelled")
    assert "Logging error" in capsys.readouterr().err


def test_logged_queries_do_not_feed_on_themselves(settings, caplog):
    settings.DEBUG = True
    with (
        caplog.at_level("DEBUG", "django.db.backends"),
        taskevents.claim(task := taskevents.create("x")) as run,
    ):
        run.emit("saved")
    assert "taskevents_event" in caplog.text
    assert len(events(task)) == 4
