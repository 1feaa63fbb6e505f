"""Stops pass through `except Exception`, and belong to one run."""

import asyncio
from contextlib import suppress

import pytest

import taskevents
from taskevents.models import Task
from taskevents.testing import lose_worker, move_clock, run_jobs
from tests.core.reading import state
from tests.jobs.inline import job

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


def pass_deadline(task):
    with move_clock(100):
        taskevents.snapshot(task)


def delete_task(task):
    Task.objects.filter(pk=task.id).delete()


@pytest.mark.parametrize("stop", [taskevents.cancel, lose_worker, pass_deadline, delete_task])
def test_except_exception_does_not_catch_a_stop(stop):
    task, rows = taskevents.create("import", deadline=50, lease=1000), []
    with taskevents.claim(task) as run:
        for row in range(10):
            if row == 3:
                stop(task)
            with suppress(Exception):
                run.check()
            rows.append(row)
    assert rows == [0, 1, 2]


@pytest.mark.parametrize("call", [lambda run: run.task, lambda run: run.pose("continue")])
def test_reading_a_deleted_task_stops_the_run(call):
    with taskevents.claim(task := taskevents.create("work")) as run:
        delete_task(task)
        with pytest.raises(taskevents.Superseded):
            call(run)


def test_except_exception_does_not_catch_a_wait():
    handled = []

    @job
    def refund(run):
        try:
            return run.ask("refund").value
        except Exception as error:
            handled.append(error)
            raise

    task = refund.enqueue()
    run_jobs()
    assert (state(task)["status"], handled) == ("waiting", [])


def test_task_error_is_the_base_of_stops_and_of_ordinary_errors():
    kinds = {name: getattr(taskevents, name) for name in taskevents.exceptions.__all__}
    assert all(issubclass(kind, taskevents.TaskError) for kind in kinds.values())
    stops = {name for name, kind in kinds.items() if not issubclass(kind, Exception)}
    assert stops == {"Cancelled", "Superseded", "Suspended", "TaskError"}
    with pytest.raises(Exception, match="only an ended task"):
        taskevents.retry(taskevents.create("work"))


def test_a_group_reaches_the_queue_without_the_stop():
    @job
    async def work(run):
        await asyncio.sleep(0)
        raise BaseExceptionGroup("tools", [taskevents.Cancelled(), KeyError("tool")])

    task = work.enqueue()
    with pytest.raises(ExceptionGroup) as raised:
        run_jobs()
    assert [type(error) for error in raised.value.exceptions] == [KeyError]
    assert state(task)["status"] == "cancelled"


@pytest.mark.parametrize(("is_child", "inner_status"), [(False, "failed"), (True, "cancelled")])
def test_an_outer_cancel_passes_through_an_inner_claim(is_child, inner_status):
    outer, continued = taskevents.create("outer"), False
    inner = taskevents.create("inner", parent=outer if is_child else None)
    with taskevents.claim(outer) as run:
        with taskevents.claim(inner):
            taskevents.cancel(outer)
            run.check()
        continued = True
    assert (continued, state(outer)["status"], state(inner)["status"]) == (False, "cancelled", inner_status)


def test_an_inner_cancel_leaves_the_outer_run_alone():
    outer, inner = taskevents.create("outer"), taskevents.create("inner")
    with taskevents.claim(outer), taskevents.claim(inner) as run:
        taskevents.cancel(inner)
        run.check()
    assert (state(outer)["status"], state(inner)["status"]) == ("completed", "cancelled")


def test_an_outer_wait_releases_an_inner_claim():
    inner, replies = taskevents.create("inner"), []

    @job
    def work(run):
        with taskevents.claim(inner):
            replies.append(run.ask("continue").value)
        return len(replies)

    outer = work.enqueue()
    run_jobs()
    assert (state(outer)["status"], state(inner)["status"]) == ("waiting", "pending")
    taskevents.answer(outer, "continue", True)
    run_jobs()
    assert (state(outer)["result"], state(inner)["status"]) == (1, "completed")


def test_a_childs_block_does_not_hide_its_parents_cancel():
    outer, continued = taskevents.create("outer"), False
    with taskevents.claim(outer):
        with taskevents.claim(taskevents.create("inner", parent=outer)) as run:
            taskevents.cancel(outer)
            run.check()
        continued = True
    assert (continued, state(outer)["status"]) == (False, "cancelled")
