"""`taskevents.testing`, as a site uses it: inside `TestCase`, where nothing commits."""

import sys
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import IntegrityError, connection
from django.test import TestCase
from django_tasks_db.models import DBTaskResult

import taskevents
from taskevents.models import Event
from taskevents.signals import task_ended
from taskevents.testing import WorkerLost, assert_timeline, hold_jobs, lose_worker, move_clock, run_jobs
from tests.core.reading import state, types
from tests.jobs.inline import job
from tests.jobs.manual import example
from tests.site.models import Row

pytestmark = pytest.mark.every_database


@taskevents.job
async def double(run, number):
    run.progress(1, 1)
    await run.aemit("doubled", {"number": number, "by": 2})
    return number * 2


@taskevents.job(on_end=lambda task: Row.objects.create(batch=task.status))
def total(run, numbers):
    doubled = run.map("double", double, numbers)
    return sum(doubled) + run.ask("extra", timeout=timedelta(days=1), default=0).value


class InsideTestCase(TestCase):
    def test_run_jobs_follows_children_waits_and_hooks(self):
        task = total.enqueue([1, 2])
        assert run_jobs() == 4
        assert (state(task)["status"], run_jobs()) == ("waiting", 0)
        with move_clock(timedelta(days=1, seconds=1)):
            assert run_jobs() == 2
        assert (state(task)["result"], Row.objects.get().batch) == (6, "completed")
        assert not DBTaskResult.objects.exists()

    def test_a_cancel_reaches_children_and_the_hook(self):
        task = total.enqueue([1, 2])
        run_jobs(limit=1)
        taskevents.cancel(task)
        run_jobs()
        assert [types(child) for child in task.children.all()] == [["created", "cancelled"]] * 2
        assert Row.objects.get().batch == "cancelled"

    def test_a_lost_worker_is_fenced(self):
        task = taskevents.create("import", max_attempts=2)
        with taskevents.claim(task) as stale:
            lose_worker(task)
            with pytest.raises(taskevents.Superseded), stale.guard():
                Row.objects.create()
        with pytest.raises(taskevents.TaskError, match="No worker holds"):
            lose_worker(task)
        with taskevents.claim(task):
            lose_worker(task)
        assert (state(task)["error"]["code"], Row.objects.count()) == ("worker_lost", 0)

    def test_a_worker_is_lost_inside_a_job(self):
        @job(max_attempts=3)
        def fragile(run):
            with run.guard():
                Row.objects.create(number=run.attempt)
                if run.attempt == 1:
                    raise WorkerLost
            if run.attempt == 2:
                lose_worker(run.id)
                run.emit("late")

        task = fragile.enqueue()
        assert run_jobs() == 3
        assert types(task) == ["created", *["started", "retrying"] * 2, "started", "completed"]
        assert sorted(Row.objects.values_list("number", flat=True)) == [2, 3]

    def test_a_database_error_fails_the_attempt_and_leaves_the_test_usable(self):
        @job
        def collides(run, raw):
            if raw:
                connection.cursor().execute("INSERT INTO testsite_row VALUES (1, '', 0)")
            Row.objects.create(pk=1)

        Row.objects.create(pk=1)
        for raw in (False, True):
            task = collides.enqueue(raw)
            with pytest.raises(IntegrityError):
                run_jobs()
            assert "IntegrityError" in Event.objects.get(task=task, type="task.failed").diagnostics

    def test_a_timeout_falls_due_in_moved_time(self):
        task = taskevents.create("slow", timeout=30)
        with taskevents.claim(task), move_clock(31):
            assert state(task)["error"]["code"] == "timeout"

    def test_a_job_that_never_ends_is_reported(self):
        @job
        def restless(run):
            raise taskevents.Retry

        restless.enqueue()
        with pytest.raises(AssertionError, match="still due after 100 runs"):
            run_jobs()

    def test_signals_are_sent(self):
        heard = []

        def listen(task, **_):
            heard.append(task.status)

        task_ended.connect(listen)
        self.addCleanup(task_ended.disconnect, listen)
        double.enqueue(1)
        run_jobs()
        with hold_jobs(), self.captureOnCommitCallbacks(execute=True):
            taskevents.cancel(double.enqueue(1))
        assert heard == ["completed", "cancelled"]

    async def test_from_an_async_test(self):
        task = await double.aenqueue(4)
        await sync_to_async(run_jobs)()
        assert (await taskevents.asnapshot(task)).state["result"] == 8

    def test_assert_timeline(self):
        task = double.enqueue(4)
        run_jobs()
        whole = ["task.created", "task.started", "task.progress", "doubled", "task.completed"]
        assert_timeline(task, *whole, exact=True)
        assert_timeline(task, ("doubled", {"number": 4}), ("task.completed", {"result": 8}))
        for expected, exact, complaint in [
            (["task.completed", "doubled"], False, "'doubled' after event 5"),
            (["doubled", "doubled"], False, "'doubled' after event 4"),
            ([("doubled", {"number": 5})], False, "after event 0"),
            ([("doubled", {"absent": None})], False, "after event 0"),
            (whole[1:], True, "as event 1"),
            (whole[:-1], True, "nothing after event 4"),
        ]:
            with pytest.raises(AssertionError, match=complaint) as raised:
                assert_timeline(task, *expected, exact=exact)
            assert "4 doubled {'number': 4, 'by': 2}" in str(raised.value)


SHOP = {
    "__init__.py": "",
    "jobs.py": example("jobs.md", "shop/jobs.py"),
    "tests.py": example("testing.md", "shop/tests.py"),
    "models.py": "from django.db.models import *\nclass Invoice(Model):\n    number = IntegerField()",
    "settings.py": """
SECRET_KEY = "only for tests"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "taskevents", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "unused"}}
""",
}


def test_the_manuals_example_passes_in_a_bare_site(process, tmp_path, pytestconfig):
    (tmp_path / "shop").mkdir()
    for name, text in SHOP.items():
        (tmp_path / "shop" / name).write_text(text)
    env = {"DJANGO_SETTINGS_MODULE": "shop.settings", "PYTHONPATH": pytestconfig.rootpath}
    assert "Ran 3 tests" in process(sys.executable, "-m", "django", "test", env=env, cwd=tmp_path).check(120)
