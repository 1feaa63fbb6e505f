import signal
import time
from contextlib import suppress

import pytest
from django.db import connection, transaction

import taskevents
from taskevents.log import attempts
from taskevents.models import Attempt, Incident, Task
from tests.core.reading import in_threads, state, types
from tests.site.models import Row
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.every_database, pytest.mark.django_db(transaction=True)]


def abandon(task):
    """Start an attempt that nobody renews."""
    attempts.begin(task.id, "dead")


def hang(task_id):
    with taskevents.claim(task_id):
        print("holding", flush=True)
        time.sleep(600)


def pause_then_write(task_id, in_guard):
    with taskevents.claim(task_id) as run:
        if in_guard:
            with run.guard():
                Row.objects.create(batch="stale")
                run.emit("stale")
                signal.raise_signal(signal.SIGSTOP)
        else:
            signal.raise_signal(signal.SIGSTOP)
            with suppress(taskevents.Superseded):
                run.log("stale")
                run.emit("stale")
            with run.guard():
                Row.objects.create(batch="stale")


def read_then_write(task_id):
    with taskevents.claim(task_id) as run:
        for n in range(150):
            with transaction.atomic():
                Row.objects.count()
                run.log(n)
                time.sleep(0.005)
                Row.objects.create()


def test_a_second_claim_is_busy(task):
    with taskevents.claim(task), pytest.raises(taskevents.Busy) as busy, taskevents.claim(task):
        pass
    assert busy.value.retry_after > 0
    assert types(task) == ["created", "started", "completed"]


def test_racing_claims_run_once(task):
    def work():
        with suppress(taskevents.Busy, taskevents.Finished), taskevents.claim(task):
            return True

    assert in_threads(*[work] * 5).count(True) == 1


def test_a_lease_is_suspect_before_it_is_lost(task, advance):
    abandon(task)
    advance(61)
    assert (state(task)["status"], Attempt.objects.get().suspect) == ("running", True)
    advance(21)
    assert state(task)["error"]["code"] == "worker_lost"


def test_a_renewal_clears_the_suspicion(advance):
    task = taskevents.create("work", lease=30)
    with taskevents.claim(task) as run:
        advance(3600)
        assert (state(task)["status"], Attempt.objects.get().suspect) == ("running", True)
        run._renewed -= 30  # Or the test would wait a third of the lease.
        wait_for(lambda: not Attempt.objects.get().suspect)
    assert state(task)["status"] == "completed"


def test_a_killed_worker_is_settled_by_the_next_reader(spawn):
    task = taskevents.create("work", lease=1)
    worker = spawn(hang, task.id)
    worker.wait_for_log("holding")
    worker.kill()
    wait_for(lambda: state(task)["status"] == "failed")
    assert state(task)["error"]["code"] == "worker_lost"


@pytest.mark.parametrize("in_guard", [False, True])
def test_a_paused_worker_is_replaced_and_commits_nothing(spawn, in_guard):
    if in_guard and connection.vendor != "postgresql":
        pytest.skip("Only PostgreSQL can evict a frozen worker that has the task's lock.")
    task = taskevents.create("work", lease=2, max_attempts=2)
    paused = spawn(pause_then_write, task.id, in_guard)
    wait_for(lambda: state(task)["retry_at"])
    with taskevents.claim(task) as run:
        paused.signal(signal.SIGCONT)
        wait_for(lambda: not paused.running)
        with run.guard():
            Row.objects.create(batch="fresh")
    assert types(task) == ["created", "started", "retrying", "started", "completed"]
    assert list(Row.objects.values_list("batch", flat=True)) == ["fresh"]
    assert Incident.objects.filter(kind="refused").exists()


def test_a_transaction_longer_than_the_lease_is_not_a_loss():
    task = taskevents.create("work", lease=1.5)

    def work():
        with taskevents.claim(task) as run, run.guard():
            run.emit("locked")
            time.sleep(4)

    in_threads(work, lambda: wait_for(lambda: taskevents.snapshot(task).ended, interval=0.1))
    assert state(task)["status"] == "completed"


def test_a_timeout_ends_the_attempt_and_fences_it(advance):
    task = taskevents.create("work", timeout=10)
    with taskevents.claim(task) as run:
        advance(11)
        run.emit("late")
    assert types(task) == ["created", "started", "failed"]
    assert state(task)["error"]["code"] == "timeout"


def test_a_queued_task_ends_only_at_its_deadline(task, advance):
    bounded = taskevents.create("work", deadline=100)
    advance(10**7)
    assert taskevents.sweep() == 1
    assert Task.objects.get(pk=bounded.id).state["error"]["code"] == "deadline_exceeded"
    assert state(task)["status"] == "pending"


def test_a_lost_task_that_nobody_claims_for_a_day_ends_with_its_error(advance):
    task = taskevents.create("work", max_attempts=2)
    abandon(task)
    for seconds, status in [(61, "running"), (21, "pending"), (86_000, "pending"), (500, "failed")]:
        advance(seconds)
        assert state(task)["status"] == status
    assert state(task)["error"]["code"] == "worker_lost"


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It concerns SQLite's one lock.")
def test_the_writer_does_not_fail_the_workers_transactions_on_default_sqlite(task, spawn):
    spawn(read_then_write, task.id, env={"DATABASE_SETTINGS": {"OPTIONS": {}}}).result()
    assert Row.objects.count() == types(task).count("log") == 150
