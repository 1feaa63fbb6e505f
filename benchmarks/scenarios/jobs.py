"""Jobs on a real Celery worker."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis
from django.apps import apps
from django.conf import settings

import taskevents
from benchmarks.measuring import if_peers, in_turn, milliseconds, repeated, verify, wait_for
from benchmarks.results import Figure, Row
from benchmarks.scenarios import FLAT
from benchmarks.site import jobs
from benchmarks.stage import scaled
from taskevents.models import Task
from tests.support.processes import Process


@contextmanager
def celery_worker() -> Iterator[None]:
    options = "--concurrency 1 --prefetch-multiplier 64 --without-mingle --without-gossip --without-heartbeat"
    with Process(
        sys.executable, "-m", "celery", "-A", "benchmarks.site.celery", "worker", *options.split()
    ) as celery:
        try:
            yield
        except Exception as error:
            error.add_note(f"The end of Celery's log:\n{celery.log[-3000:]}")
            raise


def no_op() -> Iterator[Row]:
    count = scaled(200, 30)

    def ours() -> float:
        start = time.perf_counter()
        ids = [jobs.echo.enqueue(number).id for number in range(count)]
        wait_for(Task.objects.filter(pk=ids[-1], status="completed").exists, "the last job")
        took = time.perf_counter() - start
        stored = Task.objects.in_bulk(ids)
        verify([stored[id].state["result"] for id in ids], range(count), "Our results")
        return took / count * 1000

    def theirs(task: Any) -> float:
        results = apps.get_model("django_celery_results.TaskResult").objects
        start = time.perf_counter()
        ids = [task.delay(number).id for number in range(count)]
        wait_for(results.filter(task_id=ids[-1], status="SUCCESS").exists, "the last Celery task")
        took = time.perf_counter() - start
        stored = results.in_bulk(ids, field_name="task_id")
        verify([json.loads(stored[id].result) for id in ids], range(count), "Celery's results")
        return took / count * 1000

    peers = {
        "Celery, storing the result": partial(theirs, jobs.celery_echo),
        "Celery, storing the start too": partial(theirs, jobs.tracked_celery_echo),
    }
    with celery_worker():
        costs = in_turn({"ours": ours} | if_peers(**peers), "ms")
    for peer in peers:
        work = "A no-op job, from `enqueue` to its stored result"
        yield Row(work, costs["ours"], peer, costs.get(peer), times_cost=1)


def enqueue() -> Iterator[Row]:
    """No worker runs, so this is the caller's cost alone."""
    broker = redis.Redis.from_url(settings.REDIS_URL)

    def sending(send: Callable[[Any], object], argument: object) -> float:
        waiting, took = broker.llen("celery"), milliseconds(lambda: send(argument))
        verify([broker.llen("celery")], [waiting + 1], "Messages in the queue")
        return took

    for what, argument in (("one number", 1), ("10,000 numbers", list(range(10_000)))):
        ours, theirs = (
            partial(sending, send, argument) for send in (jobs.echo.enqueue, jobs.celery_echo.delay)
        )
        times = in_turn({"ours": ours} | if_peers(theirs=theirs), "ms", 30)
        yield Row(
            f"`enqueue` of {what}",
            times["ours"],
            "Celery's `delay`, which stores nothing",
            times.get("theirs"),
        )


def cost_of_a_child(count: int) -> float:
    start = time.perf_counter()
    parent = jobs.fan_out.enqueue(count)
    wait_for(lambda: not Task.objects.filter(pk=parent.id).active().exists(), "the parent", limit=300)
    took = time.perf_counter() - start
    verify(taskevents.snapshot(parent.id).state["result"], range(count), "The results of map")
    return took / count * 1000


def children() -> Iterator[Row]:
    few, many = 50, scaled(5000, 200)
    with celery_worker():
        small = repeated(partial(cost_of_a_child, few), "ms", 3)
        large = Figure([cost_of_a_child(many)], "ms")
    yield Row(f"`run.map`: a child among {many:,}", large, f"among {few}", small, times_cost=FLAT)
