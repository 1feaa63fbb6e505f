"""Bugs that faults showed, each without the cluster."""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psycopg
import pytest
from django.db import OperationalError, connection

import taskevents
from taskevents import clock
from taskevents.jobs import dispatch
from taskevents.jobs.delivery import deliver
from taskevents.log import attempts, incidents
from taskevents.log.append import Log
from taskevents.testing import hold_jobs, run_jobs
from taskevents.worker.holder import Holder
from tests.support import processes
from tests.support.ports import free_port
from tests.support.programs import find_program
from tests.support.waiting import TIMEOUT, wait_for


@pytest.fixture(autouse=True)
def _real_commits(transactional_db):
    with hold_jobs():
        yield


@pytest.fixture
def postgresql():
    if connection.vendor != "postgresql":
        pytest.skip("It breaks a connection in PostgreSQL's way.")


def status(task):
    return taskevents.snapshot(task.id).state["status"]


@taskevents.job
def leaf(run, _):
    pass


@taskevents.job
def branch(run, depth):
    run.map("children", branch if depth > 1 else leaf, [depth - 1])


def waiting_family(depth):
    """The task that people watch, and its last descendant, which has not started."""
    root = youngest = branch.enqueue(depth)
    for _ in range(depth):
        deliver(str(youngest.id))
        youngest = youngest.children.get()
    return root, youngest


@pytest.mark.every_database
@pytest.mark.parametrize("depth", [1, 2])
def test_reading_a_parent_settles_a_descendant_whose_worker_died(depth, monkeypatch):
    root, youngest = waiting_family(depth)
    attempts.begin(youngest.id, "dead:1")

    def is_settled():
        monkeypatch.setattr(clock, "offset", clock.offset + 100)
        status(root)
        youngest.refresh_from_db()
        return youngest.status == "failed"

    assert any(is_settled() for _ in range(5))
    run_jobs()
    assert status(root) == "failed"


@pytest.mark.every_database
def test_reading_a_parent_sends_a_child_whose_message_was_lost_again(monkeypatch):
    root, child = waiting_family(1)
    sent = []
    monkeypatch.setattr(dispatch, "send", lambda task_id, queue, delay: sent.append(task_id))
    monkeypatch.setattr(clock, "offset", 3600)
    with mock.patch.object(dispatch, "held", False):  # Undone before `hold_jobs` is, unlike a monkeypatch.
        wait_for(lambda: status(root) and child.id in sent)


@taskevents.job
def outlives_its_connection(run):
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.execute("SELECT pg_terminate_backend(%s, 30000)", [connection.connection.info.backend_pid])
    return "an hour's work"


def test_a_job_that_outlives_its_connection_keeps_its_result(postgresql):
    task = outlives_its_connection.enqueue()
    deliver(str(task.id))
    assert taskevents.snapshot(task.id).state["result"] == "an hour's work"


def in_thread(function):
    def work():
        try:
            function()
        finally:
            connection.close()

    (thread := threading.Thread(target=work)).start()
    return thread


def test_a_worker_that_froze_before_committing_a_guard_is_lost(postgresql, monkeypatch):
    """The guard renews the lease if the writer has not, and so locks the attempt's row too."""
    task = taskevents.create("import", lease=60)
    frozen, thawed = threading.Event(), threading.Event()

    def freeze():
        frozen.set()
        thawed.wait(4 * TIMEOUT)

    def work():
        with taskevents.claim(task.id) as run, suppress(OperationalError), run.guard():
            run._renewed -= 40
            connection.commit = lambda: (delattr(connection, "commit"), freeze(), connection.commit())

    def is_lost():
        monkeypatch.setattr(clock, "offset", clock.offset + 100)
        return status(task) == "failed"

    monkeypatch.setattr("taskevents.worker.writer._Writer._tick", lambda writer: False)
    worker = in_thread(work)
    try:
        assert frozen.wait(TIMEOUT)
        wait_for(is_lost)
    finally:
        thawed.set()
        worker.join()


def test_a_worker_does_not_wait_for_its_own_stranded_transaction(postgresql):
    """A proxy or a firewall reset the worker's end of the connection, and PostgreSQL heard nothing."""
    task, orphans = taskevents.create("import"), []

    def work():
        with pytest.raises(OperationalError), taskevents.claim(task.id) as run, run.guard():
            run.checkpoint(row=1)
            orphans.append(os.dup(connection.connection.fileno()))
            with socket.socket() as unconnected:
                os.dup2(unconnected.fileno(), connection.connection.fileno())

    worker = in_thread(work)
    try:
        wait_for(lambda: status(task) == "failed")
    finally:
        os.close(orphans[0])
        worker.join()


def lose_answers(monkeypatch, count):
    cuts = []

    def break_connection():
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    def follow_up(log, changes):
        cuts.append(log)
        if len(cuts) == count:
            monkeypatch.undo()
        connection.on_commit(break_connection)

    monkeypatch.setattr(Log, "follow_up", follow_up)


@pytest.mark.parametrize("count", [1, 3])
def test_a_claim_whose_answer_was_lost_runs_its_job(count, postgresql, monkeypatch):
    task = leaf.enqueue(0)
    lose_answers(monkeypatch, count)
    deliver(str(task.id))
    assert status(task) == "completed"


def test_a_completion_whose_answer_was_lost_is_not_refused(postgresql, monkeypatch):
    task, returned = taskevents.create("import"), []
    with taskevents.claim(task.id) as run:
        lose_answers(monkeypatch, 1)
        returned.append(run.complete("done"))
        with pytest.raises(taskevents.Finished):
            run.complete("done")
    assert returned
    assert [event.type for event in taskevents.replay(task.id)].count("task.completed") == 1


def test_a_stream_is_put_off_in_an_outage_though_an_incident_waits(postgresql, client, user, monkeypatch):
    """Any status but 200 stops an EventSource for good."""
    task = taskevents.create("import", owner=user)
    client.force_login(user)
    monkeypatch.setattr(incidents, "_pending", {})
    incidents.note(task.id, "unpushed", 1)
    connection.close()
    monkeypatch.setitem(connection.settings_dict, "PORT", free_port())
    response = client.get(f"/tasks/{task.id}/stream/")
    monkeypatch.undo()
    assert (response.status_code, response.content[:6]) == (200, b"retry:")


def test_a_worker_that_idled_past_the_limit_still_records_its_ending(postgresql, monkeypatch):
    task = taskevents.create("import", lease=1)

    def idle(run, log, **_):
        monkeypatch.undo()
        connection.cursor().execute("SET idle_in_transaction_session_timeout = 1")
        time.sleep(1.1)  # Longer than the lease, as the real limit is.

    with taskevents.claim(task.id):
        monkeypatch.setattr(Holder, "_drain", idle)
    assert status(task) == "completed"


def test_the_client_asks_again_when_an_ending_and_its_heartbeat_are_both_lost():
    script = Path(__file__).parent / "node/lost-ending.js"
    processes.run(find_program("node", package="npm"), script, timeout=TIMEOUT)
