import asyncio
import time
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.test import TestCase
from django.test.utils import CaptureQueriesContext
from django_tasks_db.models import DBTaskResult

import taskevents
from taskevents.jobs.delivery import deliver
from taskevents.log import attempts
from taskevents.models import Task
from taskevents.testing import WorkerLost, move_clock, run_jobs
from tests.core.reading import elsewhere, events, in_threads, state
from tests.jobs.inline import job
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


@taskevents.job(max_attempts=2)
def square(run, number):
    if number < 0:
        raise taskevents.Failure("Negative")
    if number == 3 and run.attempt == 1:
        raise WorkerLost
    return number**2


@taskevents.job
def squares(run, numbers):
    return run.map("squares", square, numbers)


def bar(task):
    moves = [event.as_dict().get("set", {}).get("progress") for event in events(task)]
    return [(move["current"], move["total"]) for move in moves if move]


def children(task):
    return list(task.children.order_by("position"))


def test_map_frees_the_worker_and_returns_results_in_order(user):
    task = squares.using(owner=user, scope="acme", subject=user).enqueue([1, 2, 3, 4])
    run_jobs(limit=1)
    assert (state(task)["status"], state(task)["children"]) == ("waiting", {"pending": 4})
    assert {(child.owner, child.scope, child.subject) for child in children(task)} == {(user, "acme", user)}
    for position in (3, 1, 0):
        deliver(str(children(task)[position].id))
    run_jobs()
    assert (state(task)["result"], state(task)["children"]) == ([1, 4, 9, 16], {"completed": 4})
    assert bar(task) == sorted(bar(task))
    assert set(bar(task)) == {(done, 4) for done in range(5)}
    assert state(task)["attempt"] == 2


def test_an_empty_map_does_not_wait():
    task = squares.enqueue([])
    assert (run_jobs(), state(task)["result"]) == (1, [])


def test_a_failed_child_fails_the_parent_after_the_others_end():
    task = squares.enqueue([-1, 2])
    run_jobs()
    assert state(task)["error"]["message"] == "1 of 2 parts of squares did not complete."
    assert state(task)["children"] == {"failed": 1, "completed": 1}


def test_a_parent_may_carry_on_with_the_results_that_there_are():
    @job
    def tolerant(run):
        try:
            run.map("squares", square, [2, -1, 4, 5])
        except taskevents.ChildFailed as error:
            return [error.failed, error.results]

    task = tolerant.enqueue()
    run_jobs(limit=1)
    taskevents.cancel(children(task)[2])
    children(task)[3].delete()
    run_jobs()
    assert state(task)["result"] == [[1, 2, 3], [4, None, None, None]]


@pytest.mark.parametrize(
    ("function", "items", "complaint"),
    [
        (square, [1, object()], "of type object"),
        (square.function, [1], "decorated with"),
        (square, 5, "items must be"),
        (square, "abc", "items must be"),
    ],
)
def test_a_bad_map_makes_no_children(function, items, complaint):
    @job
    def parent(run):
        run.map("squares", function, items)

    parent.enqueue()
    with pytest.raises(taskevents.InvalidPayload, match=complaint):
        run_jobs()
    assert Task.objects.count() == 1


def test_a_maps_name_is_not_used_twice():
    @job
    def parent(run):
        return [run.map("squares", square, [number]) for number in (1, 2)]

    parent.enqueue()
    with pytest.raises(taskevents.InvalidPayload, match="'squares'"):
        run_jobs()


def test_the_bar_is_full_again_after_the_function_has_run_from_the_top():
    @job
    def parent(run):
        run.progress(0, None, "Splitting")
        run.map("squares", square, [1, 2])

    task = parent.enqueue()
    run_jobs()
    assert state(task)["progress"] == {"current": 2, "total": 2, "message": "Splitting"}


def test_maps_that_overlap_share_one_bar():
    @job
    async def parent(run):
        return await asyncio.gather(run.amap("few", square, [1]), run.amap("more", squares, [[2], [4, 5]]))

    task = parent.enqueue()
    run_jobs()
    assert state(task)["result"] == [[1], [[4], [16, 25]]]
    done = [current for current, _ in bar(task)]
    assert (done == sorted(done), bar(task)[-1]) == (True, (3, 3))


def test_a_map_inside_a_transaction_survives_its_rollback():
    @job
    def parent(run):
        with run.guard():
            return run.map("squares", square, [1, 2])

    task = parent.enqueue()
    run_jobs()
    assert (state(task)["result"], Task.objects.count()) == ([1, 4], 3)


def test_children_that_end_at_once_are_each_counted_once():
    task = squares.enqueue(list(range(4, 28)))
    run_jobs(limit=1)
    ids = [str(child.id) for child in children(task)]
    in_threads(*(lambda n=n: [deliver(each) for each in ids[n::4]] for n in range(4)))
    run_jobs()
    assert (state(task)["children"], len(state(task)["result"])) == ({"completed": 24}, 24)
    assert bar(task) == sorted(bar(task))


def test_reading_the_parent_repairs_a_missed_word_from_a_child(monkeypatch):
    task = squares.enqueue([1])
    run_jobs(limit=1)
    monkeypatch.setattr("taskevents.log.children._tell", lambda *args: None)
    deliver(str(children(task)[0].id))
    assert Task.objects.get(pk=task.id).status == "waiting"
    assert (state(task)["status"], state(task)["children"]) == ("pending", {"completed": 1})


def test_watching_only_the_parent_finds_a_childs_dead_worker(monkeypatch):
    task = squares.enqueue([2])
    run_jobs(limit=1)
    attempts.begin(children(task)[0].id, "a worker that renews nothing")
    for offset in (61, 122):
        monkeypatch.setattr("taskevents.clock.offset", offset)
        taskevents.snapshot(task)
    wait_for(lambda: children(task)[0].status == "pending")


def test_queued_children_are_sent_again_only_when_the_map_stands_still(monkeypatch):
    task = squares.enqueue([4, 5, 6])
    run_jobs(limit=1)
    monkeypatch.setattr("taskevents.jobs.dispatch.held", False)
    start = time.time()

    def sent_by(seconds, *, ending=None):
        with monkeypatch.context() as patch:
            patch.setattr("taskevents.clock.offset", seconds)
            patch.setattr("taskevents.log.append.time", SimpleNamespace(time=lambda: start + seconds))
            if ending is not None:
                deliver(str(children(task)[ending].id))
            taskevents.sweep()
        return DBTaskResult.objects.count()

    assert sent_by(61) == 3  # No worker has taken any.
    assert sent_by(182, ending=0) == 3
    assert sent_by(500) == 5


def test_parent_option_counts_children_once_they_commit():
    parent = taskevents.create("batch")
    with transaction.atomic():
        square.using(parent=parent).enqueue(1)
        transaction.set_rollback(True)
    square.using(parent=parent).enqueue(2)
    taskevents.create("manual", parent=parent.id)
    run_jobs()
    assert state(parent)["children"] == {"completed": 1, "pending": 1}
    taskevents.cancel(parent)
    with pytest.raises(taskevents.Finished, match="parent"):
        square.using(parent=parent).enqueue(3)


def test_a_cancel_reaches_every_generation():
    @job
    def top(run):
        run.map("groups", squares, [list(range(60)), [1]])

    task = top.enqueue()
    run_jobs(limit=3)
    with taskevents.claim(children(children(task)[1])[0]) as run:
        elsewhere(lambda: taskevents.cancel(task))
        wait_for(run.check)
    wait_for(lambda: not taskevents.sweep() and not Task.objects.active().exists())
    assert Task.objects.filter(status="cancelled").count() == 64


@pytest.mark.skipif(connection.vendor == "sqlite", reason="SQLite has one lock for all rows.")
def test_a_cancel_reaches_a_child_that_was_locked_with_nobody_reading():
    task = squares.enqueue([1])
    run_jobs(limit=1)
    (child,) = children(task)
    with transaction.atomic():
        taskevents.emit(child, "busy")
        elsewhere(lambda: taskevents.cancel(task))
    wait_for(Task.objects.filter(pk=child.id, status="cancelled").exists)


def test_a_child_that_the_cancel_missed_never_starts(monkeypatch):
    task = squares.enqueue([1, 2])
    run_jobs(limit=1)
    with monkeypatch.context() as patch:
        patch.setattr("taskevents.log.children._cancel_descendants", lambda *args: None)
        taskevents.cancel(task)
    deliver(str(children(task)[0].id))
    with move_clock(6):
        assert [(child.status, child.attempt) for child in children(task)] == [("cancelled", 0)] * 2


def test_5000_children_cost_each_no_more_than_50():
    def costs(count):
        task = squares.enqueue(list(range(count)))
        with CaptureQueriesContext(connection) as spawning:
            deliver(str(task.id))
        child = task.children.get(position=7)
        with CaptureQueriesContext(connection) as running:
            deliver(str(child.id))
        sent = sum(len(query["sql"]) for query in running)
        return len(spawning) / count, len(running), sent, len(events(task)[-1].body)

    costs(8)  # A connection's first queries are not a child's.
    (few_spawn, few_run, few_sent, few_event), (spawn, run, sent, event) = costs(50), costs(5000)
    assert spawn <= few_spawn
    assert run <= few_run
    assert sent <= few_sent * 1.02  # The counts have more digits.
    assert event <= few_event + 10


def test_a_child_reads_no_more_rows_for_having_5000_siblings():
    if connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL counts the rows that a transaction reads.")

    def rows_read():
        with connection.cursor() as cursor:
            cursor.execute("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables")
            return cursor.fetchone()[0]

    task = squares.enqueue(list(range(5000)))
    deliver(str(task.id))
    child = task.children.get(position=7)
    with transaction.atomic():
        before = rows_read()
        with TestCase.captureOnCommitCallbacks(execute=True):
            deliver(str(child.id))
        assert taskevents.snapshot(task).state["children"] == {"pending": 4999, "completed": 1}
        assert 0 < rows_read() - before < 50


def test_a_parent_that_is_retried_after_its_map_ends_with_a_full_bar():
    @job(max_attempts=2, backoff=0)
    def fail_after_map(run):
        run.map("squares", square, [1, 2])
        return 1 / (run.attempt - 2)

    task = fail_after_map.enqueue()
    run_jobs(raise_errors=False)
    assert (state(task)["status"], state(task)["progress"]) == (
        "completed",
        {"current": 2, "total": 2, "message": ""},
    )


def test_a_worker_whose_clock_is_ahead_holds_back_no_resend(monkeypatch):
    task = squares.enqueue([1, 2])
    run_jobs(limit=1)
    first, second = children(task)
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda now=time.time: now() + 3600)
        deliver(str(first.id))
    monkeypatch.setattr("taskevents.jobs.dispatch.held", False)
    monkeypatch.setattr("taskevents.clock.offset", 120)
    taskevents.snapshot(second)
    wait_for(DBTaskResult.objects.exists, timeout=10)
