"""From a worker's write to the viewers' sockets."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import AsyncExitStack

from django.conf import settings

from benchmarks import writers
from benchmarks.audience import EVENTSTREAM, OURS, SOCKETIO, TEXTBOOK, Audience, Round, System, gathered
from benchmarks.measuring import ROUNDS, WrongResult
from benchmarks.results import Figure, Row
from benchmarks.stage import SERVERS, scaled, web, worker

PEERS = (SOCKETIO, EVENTSTREAM, TEXTBOOK) if settings.PEERS else ()
PATIENCE = 4  # Seconds, both for starting further rounds and for a saturated server to finish one.
P99_LIMIT = 250


async def broadcast(
    system: System, server: str, producer: Executor, viewers: int, rate: int, most_rounds: int = ROUNDS
) -> list[Round]:
    """One task's events to every viewer, in rounds of a second."""
    with web(system.name, server) as site:
        async with gathered(system, [site], [producer]) as audience:
            await audience.join(audience.addresses * viewers)
            await audience.play(1, 1000)
            rounds: list[Round] = []
            stop = time.monotonic() + PATIENCE
            while len(rounds) < most_rounds and time.monotonic() < stop:
                rounds.append(await audience.play(rate, rate, 30 if system.name == OURS.name else PATIENCE))
    if system.name == OURS.name and not rounds[-1].complete:
        raise WrongResult(f"Only {rounds[-1].delivered} of {len(rounds[-1].latencies)} deliveries came")
    return rounds


def saturation(rounds: list[Round]) -> str:
    last = rounds[-1]
    return (
        ""
        if last.complete
        else f"saturated, cut off with {last.delivered / len(last.latencies):.0%} delivered"
    )


def cpu_each(rounds: list[Round]) -> Figure:
    return Figure(
        [played.microseconds_each for played in rounds if played.delivered], "µs", saturation(rounds)
    )


def p99(rounds: list[Round]) -> Figure:
    return Figure([played.p99 for played in rounds], "ms", saturation(rounds))


def beside_best(work: str, ours: Figure, peers: dict[str, Figure], target: float) -> Row:
    best = min(peers, key=lambda name: peers[name].cost, default="")
    return Row(work, ours, f"best peer, {best}", peers.get(best), times_better=target)


async def busy_task() -> AsyncIterator[Row]:
    viewers = scaled(500, 50)
    with worker() as producer:
        for server in SERVERS:
            work = f"1 task, {viewers} viewers, 100 events/s, {server}"
            ours = await broadcast(OURS, server, producer, viewers, 100)
            tails = {}
            for peer in PEERS:
                theirs = await broadcast(peer, server, producer, viewers, 100)
                tails[peer.name], target = p99(theirs), 10 if peer is TEXTBOOK else 3
                yield Row(f"{work}: CPU a delivery", cpu_each(ours), peer.name, cpu_each(theirs), target)
            if not PEERS:
                yield Row(f"{work}: CPU a delivery", cpu_each(ours))
            yield beside_best(f"{work}: p99", p99(ours), tails, 10)


async def quiet_task() -> AsyncIterator[Row]:
    viewers = scaled(1000, 50)
    with worker() as producer:
        for server in SERVERS:
            costs = {
                system.name: cpu_each(await broadcast(system, server, producer, viewers, 3))
                for system in (OURS, *PEERS)
            }
            work = f"1 task, {viewers:,} viewers, 3 events/s, {server}: CPU a delivery"
            yield beside_best(work, costs.pop(OURS.name), costs, 2)


async def sustained(audience: Audience, rate: float) -> float:
    """The rate delivered when `rate` is offered for a second, or 0 if that is too much."""
    events = int(rate) // 2 * 2
    played = await audience.play(events, rate, patience=20, lag=P99_LIMIT / 1000)
    if not played.complete:
        raise WrongResult(f"{audience.system.name} lost events at {rate:.0f} a second")
    return events / played.seconds if played.written == events and played.p99 < P99_LIMIT else 0


async def highest_rate(audience: Audience, rate: float) -> Figure:
    """Doubles the rate until it is too much, then bisects the last doubling, afresh for each sample."""
    await audience.play(len(audience.addresses), 1000)
    while not (floor := await sustained(audience, rate)):
        if (rate := rate / 2) < 10:
            raise WrongResult(f"{audience.system.name} sustains no rate")
    while reached := await sustained(audience, rate * 2):
        rate, floor = rate * 2, reached
    samples = []
    for _ in range(scaled(3, 1)):
        low, high, best = rate, rate * 2, floor
        for _ in range(3):
            middle = (low + high) / 2
            reached = await sustained(audience, middle)
            low, high, best = (middle, high, max(best, reached)) if reached else (low, middle, best)
        samples.append(best)
    return Figure(samples, "/s")


async def many_tasks() -> AsyncIterator[Row]:
    tasks = scaled(500, 20)

    async def measure(system: System, starting_rate: float) -> Figure:
        with web(system.name) as site:
            async with gathered(system, [site], [first, second], tasks // 2) as audience:
                await audience.join(audience.addresses)
                return await highest_rate(audience, starting_rate)

    with worker() as first, worker() as second:
        theirs = await measure(EVENTSTREAM, 200) if PEERS else None
        for call, writer, starting_rate in (("emit", writers.Emit, 400), ("log", writers.Log, 2000)):
            ours = await measure(dataclasses.replace(OURS, writer=writer), starting_rate)
            work = f"{tasks} tasks, a viewer each: highest `run.{call}` rate with p99 under {P99_LIMIT} ms"
            yield Row(work, ours, EVENTSTREAM.name, theirs, times_better=5)


async def latency() -> AsyncIterator[Row]:
    samples: dict[Audience, list[float]] = {}
    async with AsyncExitStack() as stack:
        for system in (OURS, EVENTSTREAM) if PEERS else (OURS,):
            producer, site = stack.enter_context(worker()), stack.enter_context(web(system.name))
            audience = await stack.enter_async_context(gathered(system, [site], [producer]))
            await audience.join(audience.addresses)
            await audience.play(3, 100)
            samples[audience] = []
        for _ in range(scaled(50, 10)):
            for audience, taken in samples.items():
                await asyncio.sleep(0.05)
                played = await audience.play(1, 10)
                if not played.complete:
                    raise WrongResult(f"{audience.system.name} lost an event")
                taken.append(played.latencies[0] * 1000)
    times = {audience.system: Figure(taken, "ms") for audience, taken in samples.items()}
    work = "One event on an idle system, from `emit` to the viewer's socket"
    yield Row(work, times[OURS], EVENTSTREAM.name, times.get(EVENTSTREAM), times_cost=1)
