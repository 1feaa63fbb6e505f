"""A site's own Celery tasks, on real workers."""

import asyncio

import pytest
from celery import chain

import taskevents
from taskevents.models import Event
from tests.core.reading import events, state, types
from tests.jobs import celery_tasks
from tests.jobs.gates import await_arrival, open_gate, stop_at
from tests.jobs.queues import TIMELINE_LOGGING, unwatched_end, watch_to_end
from tests.site.models import Row
from tests.support.waiting import wait_for


def tracked(signature, **options):
    """A new task, whose id Celery uses for this call too."""
    task = taskevents.create(signature.name, **options)
    signature.set(task_id=str(task.id))
    return task


def start(signature, **options):
    task = tracked(signature, **options)
    signature.delay()
    return task


def test_retries_time_limits_and_chains_keep_working(celery):
    celery.worker(concurrency=2)

    for signature in (celery_tasks.retries.s, celery_tasks.autoretries.s):
        recovers, gives_up = start(signature(2)), start(signature(3))
        for task, ending in ((recovers, "completed"), (gives_up, "failed")):
            assert (unwatched_end(task)["status"], state(task)["attempt"]) == (ending, 3)
    task = start(celery_tasks.retries.s(1, countdown=0.5))
    assert unwatched_end(task)["text"] == {"output": "try 1"}
    assert events(task, "task.retrying")[0].as_dict()["set"]["retry_at"]

    soft = start(celery_tasks.overruns.s().set(soft_time_limit=1))
    caught = start(celery_tasks.overruns.s(catch=True).set(soft_time_limit=1))
    assert (unwatched_end(soft)["error"]["code"], unwatched_end(caught)["result"]) == ("timeout", "partial")
    hard = start(celery_tasks.overruns.s().set(time_limit=1), lease=3)
    assert watch_to_end(hard)["error"]["code"] == "worker_lost"

    killed = start(celery_tasks.survives.s(), lease=1.5, max_attempts=5)
    assert unwatched_end(killed)["status"] == "completed"

    cancelled = tracked(first := celery_tasks.double.s(0))
    chain(first, celery_tasks.record.s("cancelled")).delay()
    assert unwatched_end(cancelled)["status"] == "cancelled"
    broken = [celery_tasks.double.s(60), celery_tasks.double.s()]
    whole = [celery_tasks.double.s(1), celery_tasks.delegates.s(), celery_tasks.double.s()]
    tasks = [tracked(link) for link in broken + whole]
    chain(*broken, celery_tasks.record.s("broken")).delay()
    assert unwatched_end(tasks[1])["status"] == "failed"
    chain(*whole, celery_tasks.record.s("whole")).delay()
    assert wait_for(lambda: list(Row.objects.values_list("batch", "number"))) == [("whole", 8)]
    assert [state(task)["result"] for task in tasks] == [120, None, 2, 4, 8]


def test_an_eager_retry_works_inside_a_test_case(db):
    task = tracked(signature := celery_tasks.retries.s(1))
    signature.apply()
    assert (state(task)["status"], state(task)["text"]) == ("completed", {"output": "try 1"})


@taskevents.job
def plain(run, gate):
    run.write("live")
    stop_at(gate)
    return Row.objects.create(batch="plain").batch


def test_enqueueing_does_not_sleep_while_the_broker_is_down(celery, monkeypatch, caplog):
    pauses = []
    monkeypatch.setattr("kombu.utils.functional.sleep", pauses.append)
    with celery.down():
        for _ in range(2):  # The second has no connection left from earlier.
            monkeypatch.setattr("taskevents.jobs.dispatch._down_until", 0.0)
            plain.enqueue("")
    assert (caplog.text.count("could not be sent"), sum(pauses)) == (2, 0)


@taskevents.job
async def awaits(run, gate):
    run.write("live")
    await asyncio.to_thread(stop_at, gate)
    return (await Row.objects.acreate(batch="async")).batch


@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_runs_that_share_a_process_report_live_and_apart(celery, configure, tmp_path, pool):
    configure(SETTINGS={"LOGGING": TIMELINE_LOGGING})
    worker = celery.worker(pool=pool, concurrency=6)
    gates = {name: str(tmp_path / name) for name in ("a", "b", "c", "d", "plain", "async")}
    jobs = {"async": awaits.enqueue(gates["async"])}
    if pool == "gevent":  # Its event loop would make Django refuse the queries of every other greenlet.
        assert unwatched_end(refused := jobs.pop("async"))["status"] == "failed"
        assert "can't run async jobs" in Event.objects.get(task=refused, type="task.failed").diagnostics
    jobs["plain"] = plain.enqueue(gates["plain"])
    tasks = {name: start(celery_tasks.reports.s(name, gates[name])) for name in "abcd"}

    for task in jobs.values():
        wait_for(lambda task=task: state(task)["text"] == {"output": "live"})
    for name, task in tasks.items():
        await_arrival(gates[name])
        (filed,) = wait_for(lambda task=task: list(Event.objects.filter(task=task, type="task.diagnostic")))
        assert filed.diagnostics == f"WARNING shop: {name}"
        live = state(task)
        assert live["text"] == {"output": "".join(f"{name}{number} " for number in range(200))}
        assert (live["status"], live["progress"]["current"], live["steps"][0]["name"]) == (
            "running",
            200,
            name,
        )

    taskevents.cancel(cancelled := tasks.pop("d"))
    for gate in gates.values():
        open_gate(gate)
    assert [unwatched_end(task)["status"] for task in tasks.values()] == ["completed"] * 3
    assert [unwatched_end(task)["result"] for task in jobs.values()] == list(jobs)
    assert (unwatched_end(cancelled)["status"], types(cancelled)[-2]) == ("cancelled", "step_ended")
    assert sorted(Row.objects.values_list("batch", flat=True)) == sorted([*tasks, *jobs])
    assert "writer failed" not in worker.log
    assert "Pushes are not going out" not in worker.log
