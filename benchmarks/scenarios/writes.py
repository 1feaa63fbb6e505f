"""What a write costs the worker."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from django.conf import settings

import taskevents
from benchmarks import writers
from benchmarks.measuring import if_peers, in_turn, seconds, verify
from benchmarks.results import Row
from benchmarks.stage import scaled

DBOS = "DBOS `write_stream`"


def commits() -> Iterator[Row]:
    count = scaled(1000, 50)
    contenders = {
        "emit": partial(writers.commit_rate, writers.Emit, count),
        "log": partial(writers.commit_rate, writers.Log, count * 20),
        "bare INSERT": partial(writers.commit_rate, writers.Insert, count),
    }
    with ExitStack() as stack:
        if settings.PEERS:
            from benchmarks import dbos_stream

            stack.enter_context(dbos_stream.launched())
            contenders |= {
                DBOS: partial(dbos_stream.commit_rate, count),
                "django-eventstream": partial(writers.commit_rate, writers.EventStream, count // 4),
                "textbook": partial(writers.commit_rate, writers.Textbook, count // 5),
            }
        rates = in_turn(contenders, "/s")
    emit, log = rates.pop("emit"), rates.pop("log")
    for peer, rate in reversed(rates.items()):
        target = 3 if peer == "django-eventstream" else None
        yield Row("`run.emit`, one commit each", emit, peer, rate, times_better=target)
    yield Row("`run.log`, an event a line, until committed", log, DBOS, rates.get(DBOS), times_better=10)


def reports() -> Iterator[Row]:
    calls = scaled(300_000, 50_000)

    def nanoseconds_each(loop: Callable[[], None]) -> float:
        return seconds(loop) / calls * 1e9

    def time_tqdm() -> float:
        from tqdm import tqdm

        def loop() -> None:
            for _ in range(calls):
                bar.update()

        with tqdm(total=calls, file=io.StringIO()) as bar:
            return nanoseconds_each(loop)

    def time_progress() -> float:
        def loop() -> None:
            for done in range(1, calls + 1):
                run.progress(done, calls)
            run.flush()

        with taskevents.claim(taskevents.create("bench").id) as run:
            took = nanoseconds_each(loop)
            verify([taskevents.snapshot(run.task.id).state["progress"]["current"]], [calls], "Progress")
        return took

    def time_write() -> float:
        def loop() -> None:
            for _ in range(calls):
                run.write("token ")
            run.flush()

        with taskevents.claim(taskevents.create("bench").id) as run:
            took = nanoseconds_each(loop)
        verify(taskevents.snapshot(run.task.id).state["text"]["output"].split(), ["token"] * calls, "Text")
        return took

    costs = in_turn({"progress": time_progress, "write": time_write} | if_peers(tqdm=time_tqdm), "ns")
    for call in ("progress", "write"):
        yield Row(
            f"`run.{call}` in a tight loop", costs[call], "tqdm `update`", costs.get("tqdm"), times_cost=5
        )
