import asyncio
import threading
from contextlib import ExitStack, suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

import taskevents
from taskevents.models import Event
from tests.core.reading import elsewhere, events, in_threads, state, types
from tests.site.models import Row
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.every_database, pytest.mark.django_db(transaction=True)]
row_locks = pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has one lock for all rows.")


class Undo(Exception):
    pass


def test_a_run_from_start_to_result(task):
    with taskevents.claim(task.id) as run:
        assert (run.attempt, run.task.name) == (1, "work")
        run.progress(3, 10, "Reading rows")
        run.log("Skipped row 7", level=" WARN")
        run.write("token ", stream="answer")
        run.metric(loss=0.41, step=200)
        with run.step("upload"), run.step("part"):
            run.emit("row_saved", {"n": 7})
            outer, inner = state(task)["steps"]
            assert (outer["parent"], inner["parent"]) == (None, outer["id"])
        run.update(imported=7)
        run.complete({"url": "/7.csv"})
    assert types(task) == [
        *("created", "started", "progress", "log", "text", "metric", "step_started", "step_started"),
        *("row_saved", "step_ended", "step_ended", "updated", "completed"),
    ]
    assert events(task, "task.log")[0].data["level"] == "warning"
    assert state(task) == state(task) | {
        "status": "completed",
        "progress": {"current": 3, "total": 10, "message": "Reading rows"},
        "text": {"answer": "token "},
        "metrics": {"loss": 0.41, "step": 200},
        "data": {"imported": 7},
        "result": {"url": "/7.csv"},
    }


def test_the_async_twins():
    async def main():
        task = await taskevents.acreate("work")

        async def follow():
            return [event.type async for event in taskevents.afollow(task)]

        following = asyncio.create_task(follow())
        await taskevents.aemit(task, "outside")
        async with taskevents.claim(task) as run:
            run.write("a")
            await run.aemit("inside")
            await run.acheckpoint(n=1)
            assert (run.saved, run.task.name) == ({"n": 1}, "work")
            await run.acomplete(7)
        assert await following == [event.type async for event in taskevents.areplay(task)]
        return task, await taskevents.asnapshot(task)

    task, snapshot = async_to_sync(main)()
    assert snapshot.state["result"] == 7
    assert types(task) == ["created", "outside", "started", "text", "inside", "checkpoint", "completed"]


def test_reports_touch_no_database_and_are_committed_by_themselves(task):
    with taskevents.claim(task) as run:
        with CaptureQueriesContext(connection) as queries:
            run.progress(1, 2)
            run.log("line")
        assert not queries
        wait_for(lambda: types(task)[-1] == "log")


def test_text_is_joined_and_superseded_progress_dropped(task):
    with taskevents.claim(task) as run:
        for n in run.track(range(40_000)):
            run.write(f"{n} ")
    assert state(task)["text"]["output"] == "".join(f"{n} " for n in range(40_000))
    assert state(task)["progress"]["current"] == 40_000
    assert Event.objects.count() < 400


def test_a_rollback_undoes_facts_but_never_reports(task):
    with taskevents.claim(task) as run:
        with suppress(Undo), transaction.atomic():
            run.log("before")
            run.emit("undone")
            run.checkpoint(n=1)
            assert run.saved == {"n": 1}
            run.log("after")
            run.complete("undone")
            raise Undo
        assert run.saved == {}
        run.emit("kept")
    assert types(task) == ["created", "started", "log", "log", "kept", "completed"]
    assert state(task)["result"] is None


def test_program_order_holds_while_the_writer_races_facts(task):
    expected = []
    with taskevents.claim(task) as run:
        for n in range(600):
            run.log(n)
            expected.append(str(n))
            if n % 3 == 0:
                with suppress(Undo), transaction.atomic():
                    run.emit("fact", {"message": f"fact {n}"})
                    if n % 2:
                        raise Undo
                    expected.append(f"fact {n}")
    assert [event.data["message"] for event in events(task)[2:-1]] == expected


def test_threads_share_a_run_and_lose_nothing(task):
    with taskevents.claim(task) as run:
        in_threads(*[lambda name=name: [run.log(f"{name}{n}") for n in range(6000)] for name in "ab"])
    lines = [event.data["message"] for event in events(task, "task.log")]
    for name in "ab":
        assert [line for line in lines if line[0] == name] == [f"{name}{n}" for n in range(6000)]


@row_locks
def test_the_bar_moves_and_cancel_returns_during_a_transaction_that_rolls_back(task):
    with taskevents.claim(task) as run, transaction.atomic():
        Row.objects.create()
        for current in (1, 2):
            run.progress(current, 5)
            moved = {"current": current, "total": 5, "message": ""}
            wait_for(lambda moved=moved: elsewhere(lambda: state(task))["progress"] == moved)
        run.emit("undone")  # From here the transaction has the task's lock.
        assert elsewhere(lambda: taskevents.cancel(task, reason="Wrong file"))
        wait_for(lambda: run.progress(2, 5))
    assert not Row.objects.exists()
    assert "undone" not in types(task)
    assert state(task)["status"] == "cancelled"
    assert events(task)[-1].data == {"reason": "Wrong file"}


def test_many_runs_in_one_process_each_get_their_own_reports():
    tasks = [taskevents.create("work") for _ in range(20)]
    with ExitStack() as stack:
        runs = [stack.enter_context(taskevents.claim(task)) for task in tasks]
        taskevents.cancel(tasks[0], force=True)
        for turn in range(3):
            for number, run in enumerate(runs[1:], 1):
                run.log(f"{number}.{turn}")
                [run.write, run.log, lambda _, run=run, turn=turn: run.progress(turn)][number % 3]("x")
            wait_for(lambda turn=turn: all(len(events(task)) == 4 + 2 * turn for task in tasks[1:]))
    assert types(tasks[0]) == ["created", "started", "cancelled"]
    for number, task in enumerate(tasks[1:], 1):
        lines = [event.data["message"] for event in events(task, "task.log")]
        assert [line for line in lines if line != "x"] == [f"{number}.{turn}" for turn in range(3)]
        assert state(task)["status"] == "completed"


@row_locks
def test_a_locked_task_holds_back_no_other_runs_reports():
    first, second = taskevents.create("work"), taskevents.create("work")
    with taskevents.claim(first) as held, taskevents.claim(second) as free:
        with transaction.atomic():
            held.emit("fact")
            held.log("later")
            free.log("now")
            wait_for(lambda: "log" in elsewhere(lambda: types(second)))
        wait_for(lambda: types(first)[2:] == ["fact", "log"])


@pytest.mark.django_db
def test_it_all_works_inside_a_test_case():
    task = taskevents.create("work")
    with taskevents.claim(task) as run:
        run.progress(1, 2)
        run.flush()
        assert state(task)["progress"]["current"] == 1
        taskevents.cancel(task)
        run.progress(2, 2)
    assert state(task)["status"] == "cancelled"


def test_an_exception_is_raised_and_hidden_from_viewers(task):
    with pytest.raises(KeyError), taskevents.claim(task) as run, run.step("load"):
        raise KeyError("secret")
    assert state(task)["error"] == {"code": "error", "message": "Something went wrong."}
    assert events(task, "task.step_ended")[0].data["outcome"] == "failed"
    assert not any("secret" in event.body for event in events(task))
    assert "KeyError: 'secret'" in Event.objects.get(type="task.failed").diagnostics


def test_a_database_error_in_the_job_is_recorded(task):
    with pytest.raises(Exception, match="no_such_table"), taskevents.claim(task) as run, run.guard():
        connection.cursor().execute("SELECT * FROM no_such_table")
    assert state(task)["status"] == "failed"


def test_a_failure_is_shown_and_never_retried():
    task = taskevents.create("work", max_attempts=3)
    with pytest.raises(taskevents.Failure), taskevents.claim(task):
        raise taskevents.Failure("The file has no header.")
    assert (state(task)["status"], state(task)["error"]["message"]) == ("failed", "The file has no header.")


def test_a_run_is_over_after_its_block(task):
    with taskevents.claim(task) as run:
        pass
    for call in (lambda: run.log("x"), lambda: run.progress(1), lambda: run.emit("x")):
        with pytest.raises(taskevents.Finished):
            call()
    assert types(task)[-1] == "completed"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda run: run.progress("3"), "current must be a number"),
        (lambda run: run.progress(1, float("nan")), "total must be"),
        (lambda run: run.write(None), "text must be text"),
        (lambda run: run.log("x", level="loud"), "level must be one of"),
        (lambda run: run.metric(loss="high"), "loss must be a number"),
        (lambda run: run.checkpoint(row=Row(pk=1)), "pass its primary key"),
        (lambda run: run.complete({1, 2}), "type set"),
    ],
)
def test_a_bad_call_names_its_cause_and_the_run_goes_on(task, call, cause):
    with taskevents.claim(task) as run, pytest.raises(taskevents.InvalidPayload, match=cause):
        call(run)
    assert types(task) == ["created", "started", "completed"]


def test_cancel_is_raised_at_the_next_call_and_is_sticky(task, user):
    with taskevents.claim(task) as run:
        taskevents.cancel(task, by=user)
        assert (state(task)["status"], state(task)["cancel_requested"]) == ("running", True)
        with pytest.raises(taskevents.Cancelled):
            run.progress(1)
        run.log("Cleaning up")
        with pytest.raises(taskevents.Cancelled):
            run.complete()
    assert types(task) == ["created", "started", "cancel_requested", "log", "cancelled"]
    assert Event.objects.get(type="task.cancel_requested").by == user


def test_completion_may_win_over_a_cancel(task):
    with taskevents.claim(task):
        taskevents.cancel(task)
    assert state(task)["status"] == "completed"


def test_a_worker_that_ignores_a_cancel_is_ended_after_the_grace_period(task, advance):
    with taskevents.claim(task) as run:
        taskevents.cancel(task)
        advance(61)
        wait_for(lambda: state(task)["status"] == "cancelled")
        with run.guard():
            Row.objects.create()
    assert not Row.objects.exists()


def test_a_forced_cancel_during_a_guard_undoes_its_rows(task):
    with taskevents.claim(task) as run, run.guard():
        Row.objects.create()
        if connection.vendor == "sqlite":
            taskevents.cancel(task)
        else:
            elsewhere(lambda: taskevents.cancel(task, force=True))
    assert not Row.objects.exists()
    assert state(task)["status"] == "cancelled"


def test_the_writer_and_its_connection_go_away_when_idle(task):
    with taskevents.claim(task):
        assert "taskevents-writer" in [thread.name for thread in threading.enumerate()]
    wait_for(lambda: "taskevents-writer" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL can write in a subquery.")
def test_an_emit_is_one_locking_statement_until_someone_else_writes(task):
    with taskevents.claim(task) as run:
        run.emit("first", id=1)
        with CaptureQueriesContext(connection) as queries:
            run.emit("second", id=2)
        (query,) = queries
        assert "FOR NO KEY UPDATE" in query["sql"]
        taskevents.emit(task, "outside")
        assert run.emit("third").seq == 6
        assert not run.emit("first", id=1).is_new
    assert state(task)["status"] == "completed"


def test_once_refuses_a_name_that_a_loop_repeats(task):
    with taskevents.claim(task) as run:
        assert run.once("double", lambda: 2) == 2
        with pytest.raises(taskevents.InvalidPayload, match="'double' already"):
            run.once("double", lambda: 4)
