"""Each async twin beside the call that it wraps."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from asgiref.sync import async_to_sync

import taskevents
from benchmarks import seeding, writers
from benchmarks.measuring import in_turn, milliseconds, verify
from benchmarks.results import Row
from benchmarks.stage import scaled


async def async_commit_rate(call: str, count: int) -> float:
    task = await taskevents.acreate("bench")
    async with taskevents.claim(task.id) as run:
        start = time.perf_counter()
        for number in range(1, count + 1):
            if call == "aemit":
                await run.aemit("line", writers.payload(number))
            else:
                run.log(writers.message(number))
            if number % 1000 == 0:
                await run.aflush()
        await run.aflush()
        took = time.perf_counter() - start
    stored = writers.numbers_in([event.data async for event in taskevents.areplay(task.id)])
    verify(stored, range(1, count + 1), "Lines committed from async code")
    return count / took


def compared(work: str, call: Callable[[], None], twin: Callable[[], Awaitable[None]]) -> Row:
    @async_to_sync
    async def awaited() -> float:
        start = time.perf_counter()
        await twin()
        return (time.perf_counter() - start) * 1000

    times = in_turn({"async": awaited, "sync": partial(milliseconds, call)}, "ms", 10)
    return Row(work, times["async"], "sync", times["sync"])


def short_life() -> Row:
    def call() -> None:
        task = taskevents.create("bench")
        taskevents.emit(task.id, "line", writers.payload(1))
        taskevents.cancel(task.id)
        verify([taskevents.snapshot(task.id).state["status"]], ["cancelled"], "The status")

    async def twin() -> None:
        task = await taskevents.acreate("bench")
        await taskevents.aemit(task.id, "line", writers.payload(1))
        await taskevents.acancel(task.id)
        verify([(await taskevents.asnapshot(task.id)).state["status"]], ["cancelled"], "The status")

    return compared("`acreate`, `aemit`, `acancel` and `asnapshot` of one task", call, twin)


def replaying(events: int) -> Row:
    task, seqs = seeding.long_task(events), range(1, events + 1)

    def call() -> None:
        verify([event.seq for event in taskevents.replay(task.id)], seqs, "The replay")

    async def twin() -> None:
        verify([event.seq async for event in taskevents.areplay(task.id)], seqs, "The async replay")

    return compared(f"`areplay` of {events:,} events", call, twin)


def async_twins() -> Iterator[Row]:
    count = scaled(500, 50)
    for call, twin, lines in (("aemit", writers.Emit, count), ("log", writers.Log, count * 20)):
        contenders = {
            "async": partial(async_to_sync(async_commit_rate), call, lines),
            "sync": partial(writers.commit_rate, twin, lines),
        }
        rates = in_turn(contenders, "/s", 3)
        yield Row(f"`run.{call}` from async code, until committed", rates["async"], "sync", rates["sync"])
    yield short_life()
    yield from map(replaying, (10, scaled(10_000, 1000)))
