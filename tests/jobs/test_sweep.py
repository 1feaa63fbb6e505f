from io import StringIO
from signal import SIGINT

import pytest
from django.core.management import CommandError, call_command
from django.db import connections

import taskevents
from taskevents.log import attempts
from taskevents.log.locking import locked
from taskevents.models import Task
from tests.core.reading import elsewhere
from tests.jobs.queues import unwatched_end


def sweep(*arguments):
    call_command("taskevents", "sweep", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def errors():
    """From the rows, which settles nothing."""
    return {task.name: task.state["error"]["code"] for task in Task.objects.filter(status="failed")}


@pytest.mark.every_database
def test_it_settles_what_is_overdue_and_nothing_else(transactional_db, monkeypatch):
    taskevents.create("late", deadline=100)
    taskevents.create("queued")
    for name, options in [("slow", {"lease": 900, "timeout": 100}), ("dead", {}), ("alive", {"lease": 900})]:
        attempts.begin(taskevents.create(name, **options).id, "a worker that renews nothing")
    assert sweep() == "0 tasks were overdue.\n"
    monkeypatch.setattr("taskevents.clock.offset", 101)
    assert sweep() == "3 tasks were overdue.\n"
    assert errors() == {"late": "deadline_exceeded", "slow": "timeout"}
    monkeypatch.setattr("taskevents.clock.offset", 200)
    assert sweep() == "1 task was overdue.\n"
    assert errors() == {"late": "deadline_exceeded", "slow": "timeout", "dead": "worker_lost"}


def test_a_locked_task_does_not_hold_up_the_rest(transactional_db, monkeypatch):
    busy, _ = (taskevents.create(name, deadline=100) for name in ("busy", "free"))
    monkeypatch.setattr("taskevents.clock.offset", 101)
    with locked(busy.id):
        elsewhere(taskevents.sweep)
    assert list(errors()) == ["free"]


@pytest.mark.parametrize("interval", ["0", "soon", "1d", "nan", "1e999", ""])
def test_a_bad_interval_is_named(interval):
    with pytest.raises(CommandError, match="not a positive length of time"):
        sweep("--every", interval)


def test_every_outlives_a_database_restart_and_stops_on_ctrl_c(manage, database):
    sweeper = manage("taskevents", "sweep", "--every", " 0.1 S ")
    sweeper.wait_for_log("Sweeping every 0.1 s")
    connections.close_all()
    database.stop()
    try:
        sweeper.wait_for_log("failed while sweeping")
    finally:
        database.start()
    assert unwatched_end(taskevents.create("late", deadline=0.01))["status"] == "failed"
    sweeper.wait_for_log("1 task was overdue")
    sweeper.signal(SIGINT)
    assert sweeper.wait() == 0
