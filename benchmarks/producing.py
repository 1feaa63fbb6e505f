"""What a worker process does for an audience: writes numbered lines on a schedule."""

import time

from benchmarks.measuring import verify
from benchmarks.viewers import Address
from benchmarks.writers import SocketIO, Writer

streams: dict[Writer, int] = {}  # How many lines each has had.


def open_streams(kind: type[Writer], count: int) -> list[Address]:
    streams.update({kind(): 0 for _ in range(count)})
    return [writer.address() for writer in streams]


def produce(events: int, rate: float, start: float, stop: float) -> list[list[float]]:
    """Writes to each stream in turn, until `stop` at the latest. Returns when each stream's lines were due.

    Latency counts from when a line was due, so a writer that falls behind cannot hide it.
    """
    writers = list(streams)
    schedule: list[list[float]] = [[] for _ in writers]
    for index in range(events):
        due, now = start + index / rate, time.monotonic()
        if now > stop:
            break
        if due > now:
            time.sleep(due - now)
        writer = writers[index % len(writers)]
        streams[writer] += 1
        writer.write(streams[writer])
        schedule[index % len(writers)].append(due)
    return schedule


def close_streams() -> None:
    for writer, written in streams.items():
        writer.close()
        if not isinstance(writer, SocketIO):
            verify(writer.stored(), range(1, written + 1), "Committed lines")
    streams.clear()
