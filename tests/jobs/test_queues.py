"""Jobs on real workers of Celery, RQ and django.tasks."""

import asyncio
import logging
import os
import threading
from datetime import timedelta
from signal import SIGKILL
from unittest import mock

import django_rq
import redis
from django.db import connections, transaction
from django.utils import timezone

import taskevents
from taskevents.jobs import dispatch, on_django
from taskevents.models import Event, Task
from tests.core.reading import events, in_threads, state, types
from tests.jobs.gates import arrive, await_arrival, open_gate, stop_at
from tests.jobs.queues import TIMELINE_LOGGING, unwatched_end, watch_to_end
from tests.site.celery import app
from tests.site.models import Row
from tests.support.waiting import wait_for

ROWS, BATCH = 10_000, 100

# On a busy machine a healthy attempt may outlast so short a lease, so there are attempts to spare.
brief_lease = {"lease": 1.5, "max_attempts": 10}


def numbers(batch=""):
    return sorted(Row.objects.filter(batch=batch).values_list("number", flat=True))


@taskevents.job
def save(run, number):
    return Row.objects.create(number=number).number


@taskevents.job(**brief_lease)
def import_rows(run, gate):
    for start in range(run.saved.get("done", 0), ROWS, BATCH):
        with run.guard():
            Row.objects.bulk_create(Row(number=number) for number in range(start, start + BATCH))
            run.checkpoint(done=start + BATCH)
            if start == ROWS // 2 and run.attempt == 1:
                stop_at(gate)
        run.progress(start + BATCH, ROWS)


def test_an_import_that_is_killed_resumes_and_has_every_row_once(queue, tmp_path):
    worker = queue.worker()
    task = import_rows.enqueue(gate := str(tmp_path / "halfway"))
    await_arrival(gate)
    worker.kill()
    assert numbers() == list(range(ROWS // 2))
    queue.worker()
    final = watch_to_end(task)
    assert (final["status"], final["progress"]["current"]) == ("completed", ROWS)
    assert numbers() == list(range(ROWS))
    assert events(task, "task.retrying")[0].data["error"]["code"] == "worker_lost"
    assert len(events(task, "task.checkpoint")) == ROWS // BATCH


@taskevents.job(**brief_lease)
def contested(run, gate, place):
    def pause(here):
        if here == place and run.attempt == 1:
            stop_at(gate)

    try:
        run.write(f"attempt {run.attempt}")
        pause("before the guard")
        with run.guard():
            Row.objects.create(batch=place, number=run.attempt)
            pause("in the guard")
            run.emit("saved", run.attempt)
            pause("with the lock")
        return run.attempt
    finally:
        if run.attempt == 1:
            arrive(f"{gate}.left")


def test_a_worker_that_is_frozen_past_its_lease_commits_nothing(queue, tmp_path):
    workers = [queue.worker(), queue.worker()]
    for place in ("before the guard", "in the guard", "with the lock"):
        task = contested.enqueue(gate := str(tmp_path / place), place)
        await_arrival(gate)
        (stale,) = (worker for worker in workers if worker.began(task))
        with stale.frozen():
            final, log = watch_to_end(task), types(task)
            open_gate(gate)
        await_arrival(f"{gate}.left")
        winner = final["result"]
        assert (winner > 1, final["text"]) == (True, {"output": f"attempt {winner}"})
        assert (numbers(place), [event.data for event in events(task, "saved")]) == ([winner], [winner])
        assert types(task) == log
    # The worker is none the worse for it, and has left the last attempt behind when it takes this.
    workers[workers.index(stale) - 1].kill()
    assert watch_to_end(save.enqueue(7))["result"] == 7
    assert (numbers(place), types(task)) == ([winner], log)


def test_a_job_runs_once_though_the_broker_is_down_or_loses_it(queue, manage, caplog):
    with transaction.atomic():
        lost = save.enqueue(1)
        assert queue.waiting() == 0
    with transaction.atomic():
        save.enqueue(99)
        transaction.set_rollback(True)
    assert queue.waiting() == 1
    queue.lose_messages()
    with queue.down(), transaction.atomic():
        unsent = save.enqueue(2)
    assert "could not be sent" in caplog.text
    assert queue.waiting() == 0

    manage("taskevents", "sweep", "--every", "0.2")
    wait_for(lambda: queue.waiting() > 2)  # No worker confirms them, so they are sent more than once.
    queue.worker()
    assert [unwatched_end(task)["result"] for task in (lost, unsent)] == [1, 2]
    dispatch._down_until = 0
    unwatched_end(save.enqueue(3))  # Behind every repeat.
    assert numbers() == [1, 2, 3]
    assert types(lost) == types(unsent) == ["created", "started", "completed"]


@taskevents.job
def send_invoices(run):
    count = run.once("count", lambda: Row.objects.create(number=40).number)
    reply = run.ask("send", {"question": f"Send {count} invoices?", "input": "text"}, to="auth.change_group")
    return [reply.value, reply.by.get_username()]


def test_an_approval_outlives_every_process_and_takes_one_answer(
    queue, web, http, database, django_user_model
):
    people = [django_user_model.objects.create_superuser(name) for name in ("ann", "bob")]
    worker, server = queue.worker(), web("uvicorn")
    task = send_invoices.enqueue()
    wait_for(lambda: state(task)["status"] == "waiting")
    assert watch_to_end(save.enqueue(1))["result"] == 1  # The only worker is free.

    worker.kill()
    server.kill()
    connections.close_all()
    database.restart()
    queue.lose_messages()
    queue.worker()
    server.start()

    clients, together = {person.username: http(server, person) for person in people}, threading.Barrier(2)

    def answer(name):
        (listed,) = clients[name].get("/tasks/?waiting_for_me=true").json()["results"]
        together.wait()
        body = {"prompt": "send", "value": f"{name} says yes"}
        return clients[name].post(f"/tasks/{listed['task']}/answer/", json=body).status_code, name

    (won, winner), (lost, _) = sorted(in_threads(lambda: answer("ann"), lambda: answer("bob")))
    assert (won, lost) == (200, 409)
    assert unwatched_end(task)["result"] == [f"{winner} says yes", winner]
    assert (numbers(), len(events(task, "task.answered"))) == ([1, 40], 1)


def note_ending(task):
    Row.objects.create(batch=task.status, number=os.getpid())


@taskevents.job(max_attempts=2, backoff=0.3, queue="other", on_end=note_ending)
def shaky(run):
    logging.getLogger("shop.billing").warning("Attempt %d", run.attempt)
    if run.attempt == 1:
        raise ConnectionError("Try again")
    return run.map("save", save.using(queue="other"), [5, 3, 4])


@taskevents.job(queue="other", on_end=note_ending)
async def sleeper(run):
    await run.aupdate(asleep=True)
    await asyncio.Event().wait()


def test_retries_maps_logging_cancels_hooks_and_the_sweep_on_a_named_queue(queue, configure):
    configure(SETTINGS={"LOGGING": TIMELINE_LOGGING})
    queue.worker(queue="other")

    task = shaky.enqueue()
    assert unwatched_end(task)["result"] == [5, 3, 4]
    filed = Event.objects.filter(task=task, type="task.diagnostic").order_by("seq")
    assert [event.diagnostics for event in filed] == [f"WARNING shop.billing: Attempt {n}" for n in (1, 2, 3)]

    task = sleeper.enqueue()
    wait_for(lambda: state(task)["data"])
    taskevents.cancel(task)
    wait_for(lambda: numbers("cancelled"))
    assert types(task)[-2:] == ["cancel_requested", "cancelled"]
    assert len(numbers("completed")) == 1
    assert os.getpid() not in numbers("completed") + numbers("cancelled")

    task = taskevents.create("forgotten", deadline=timezone.now() - timedelta(hours=1))
    if queue.name == "celery":
        app.send_task("taskevents.sweep", queue="other")
    elif queue.name == "rq":
        django_rq.get_queue("other").enqueue("taskevents.sweep")
    else:
        on_django.sweep.using(queue_name="other").enqueue()
    assert unwatched_end(task)["error"]["code"] == "deadline_exceeded"


def test_celery_brings_back_the_job_of_a_killed_pool_process_with_no_sweep(celery, tmp_path):
    worker = celery.worker()
    task = import_rows.enqueue(gate := str(tmp_path / "halfway"))
    await_arrival(gate)
    (pool_process,) = worker.descendants()
    pool_process.send_signal(SIGKILL)
    assert unwatched_end(task)["status"] == "completed"
    assert numbers() == list(range(ROWS))


@taskevents.job
def fan_out(run):
    return run.map("save", save, [2, 1])


def test_a_queue_that_runs_jobs_in_the_caller(queue, settings, monkeypatch):
    settings.TASKS = {"default": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}}
    settings.RQ_QUEUES = {"default": settings.RQ_QUEUES["default"] | {"ASYNC": False}}
    monkeypatch.setitem(app.conf, "CELERY_TASK_ALWAYS_EAGER", True)
    task = fan_out.enqueue()
    assert Task.objects.get(pk=task.id).state["result"] == [2, 1]


def test_celery_sends_though_its_connection_breaks_while_it_declares_the_queue(celery, caplog):
    outcomes = [redis.ConnectionError("Connection closed by server."), mock.DEFAULT]
    with mock.patch("kombu.transport.redis.Channel._queue_bind", side_effect=outcomes):
        save.using(queue="undeclared").enqueue(1)
    with celery.redis.connect() as client:
        assert (client.llen("undeclared"), caplog.records) == (1, [])
