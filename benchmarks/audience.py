"""Workers, streams and viewers of one system, and the rounds that they play."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from benchmarks import producing, viewers, writers
from benchmarks.measuring import WrongResult, cpu_seconds, verify
from benchmarks.viewers import Address, Viewer

T = TypeVar("T")


@dataclass(frozen=True)
class System:
    name: str
    writer: type[writers.Writer]
    viewer: type[Viewer]


OURS = System("taskevents", writers.Emit, viewers.TaskViewer)
EVENTSTREAM = System("django-eventstream", writers.EventStream, viewers.EventStreamViewer)
SOCKETIO = System("python-socketio", writers.SocketIO, viewers.SocketIOViewer)
TEXTBOOK = System("textbook", writers.Textbook, viewers.TextbookViewer)


@dataclass(frozen=True)
class Round:
    written: int
    delivered: int
    latencies: list[float]  # Sorted. A line that never came counts with its age at the cut-off.
    cpu: list[float]  # Of each web process.
    seconds: float

    @property
    def complete(self) -> bool:
        return self.delivered >= len(self.latencies)

    @property
    def microseconds_each(self) -> float:
        return sum(self.cpu) / self.delivered * 1e6

    @property
    def p99(self) -> float:
        return self.latencies[int(len(self.latencies) * 0.99)] * 1000


async def until(condition: Callable[[], object], limit: float, interval: float = 0.02) -> bool:
    deadline = time.monotonic() + limit
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(interval)
    return True


async def connect(port: int, viewer: Viewer) -> None:
    await asyncio.get_running_loop().create_connection(lambda: viewer, "127.0.0.1", port)
    await viewer.settled.wait()
    if viewer.problem:
        raise WrongResult(f"A viewer was refused: {viewer.problem}")


class Audience:
    def __init__(self, system: System, servers: Sequence[Any], workers: Sequence[Executor]) -> None:
        self.system, self.servers, self.workers = system, servers, workers
        self.addresses: list[Address] = []
        self.viewers: list[Viewer] = []
        self.due: dict[str, list[float]] = {}

    async def in_workers(self, function: Callable[..., T], *arguments: object) -> list[T]:
        calls = [asyncio.wrap_future(worker.submit(function, *arguments)) for worker in self.workers]
        return await asyncio.gather(*calls)

    async def open(self, streams: int) -> None:
        opened = await self.in_workers(producing.open_streams, self.system.writer, streams)
        self.addresses = [address for addresses in opened for address in addresses]
        self.due = {address.stream: [] for address in self.addresses}

    async def join(self, addresses: Iterable[Address], server: int = 0) -> None:
        """Adds a viewer for each address, twenty at a time."""
        remaining = iter(addresses)

        async def usher() -> None:
            for address in remaining:
                self.viewers.append(viewer := self.system.viewer(address))
                await connect(self.servers[server].port, viewer)

        await asyncio.gather(*(usher() for _ in range(20)))

    def leave(self) -> None:
        for viewer in self.viewers:
            viewer.transport.abort()
        self.viewers = []

    def cpu(self) -> list[float]:
        return [cpu_seconds(server.process.pid) for server in self.servers]

    async def write(self, events: int, rate: float, patience: float) -> tuple[float, int]:
        """Returns when the first line was due, and how many were written."""
        start, share = time.monotonic() + 0.02, len(self.workers)
        stop = start + events / rate + patience
        schedules = await self.in_workers(producing.produce, events // share, rate / share, start, stop)
        by_stream = [times for schedule in schedules for times in schedule]
        for due, times in zip(self.due.values(), by_stream, strict=True):
            due += times
        return start, sum(map(len, by_stream))

    async def caught_up(self, limit: float) -> bool:
        behind = list(self.viewers)

        def nobody_behind() -> bool:
            while behind and behind[-1].last >= len(self.due[behind[-1].address.stream]):
                behind.pop()
            return not behind

        return await until(nobody_behind, limit)

    async def play(self, events: int, rate: float, patience: float = 10, lag: float = 10) -> Round:
        """Gives the writers `lag` seconds beyond their schedule, and then the viewers `patience`."""
        earlier = {stream: len(due) for stream, due in self.due.items()}
        cpu_before = self.cpu()
        start, written = await self.write(events, rate, lag)
        await self.caught_up(patience)
        cpu = [after - before for after, before in zip(self.cpu(), cpu_before, strict=True)]
        cut_off, last_arrival, delivered = time.monotonic(), start + events / rate, 0
        latencies: list[float] = []
        for viewer in self.viewers:
            first = earlier[viewer.address.stream]
            due, arrivals = self.due[viewer.address.stream][first:], self.arrivals(viewer)[first:]
            delivered += len(arrivals)
            last_arrival = max([last_arrival, *arrivals[-1:]])
            arrivals += [cut_off] * (len(due) - len(arrivals))
            latencies += [arrived - was_due for arrived, was_due in zip(arrivals, due, strict=True)]
        return Round(written, delivered, sorted(latencies), cpu, last_arrival - start)

    def arrivals(self, viewer: Viewer) -> list[float]:
        """When lines 1, 2, 3… came. Only a peer may repeat one, and nobody may skip one."""
        if viewer.problem:
            raise WrongResult(f"A viewer of {self.system.name} failed: {viewer.problem}")
        lines = list(zip(viewer.numbers, viewer.times, strict=True))
        if self.system.name != OURS.name:
            firsts: dict[int, float] = {}
            for number, arrived in lines:
                firsts.setdefault(number, arrived)
            lines = list(firsts.items())
        verify((number for number, _ in lines), range(1, len(lines) + 1), f"A viewer of {self.system.name}")
        return [arrived for _, arrived in lines]


@asynccontextmanager
async def gathered(
    system: System, servers: Sequence[Any], workers: Sequence[Executor], streams: int = 1
) -> AsyncIterator[Audience]:
    """Each worker opens `streams` streams. At the end, what they wrote is checked in the database."""
    audience = Audience(system, servers, workers)
    await audience.open(streams)
    try:
        yield audience
    finally:
        audience.leave()
    await audience.in_workers(producing.close_streams)
