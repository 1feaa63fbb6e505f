"""Clocks, rounds and verification."""

import time
from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest

from django.conf import settings

from benchmarks.results import Figure
from benchmarks.stage import scaled

ROUNDS = scaled(5, 2)


class WrongResult(Exception):
    """The work was incomplete or out of order, so its timing is void."""


def verify(found: Iterable[object], expected: Iterable[object], what: str) -> None:
    for position, (got, wanted) in enumerate(zip_longest(found, expected, fillvalue="nothing")):
        if got != wanted:
            raise WrongResult(f"{what}: at position {position}, expected {wanted!r} and found {got!r}")


def cpu_seconds(pid: int) -> float:
    """Reads Linux's CPU clock for a process; /proc counts only in steps of 10 ms."""
    return time.clock_gettime((~pid << 3) | 2)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def milliseconds(work: Callable[[], object]) -> float:
    return seconds(work) * 1000


def in_turn(
    contenders: Mapping[str, Callable[[], float]], unit: str, rounds: int = ROUNDS
) -> dict[str, Figure]:
    """Alternates between the contenders, so that they share the machine's moods. Round 0 only warms up."""
    samples = [{name: sample() for name, sample in contenders.items()} for _ in range(rounds + 1)]
    return {name: Figure([taken[name] for taken in samples[1:]], unit) for name in contenders}


def if_peers(**contenders: Callable[[], float]) -> dict[str, Callable[[], float]]:
    return contenders if settings.PEERS else {}


def repeated(sample: Callable[[], float], unit: str, rounds: int = ROUNDS) -> Figure:
    return in_turn({"": sample}, unit, rounds)[""]


def wait_for(condition: Callable[[], object], what: str, limit: float = 60, interval: float = 0.02) -> None:
    deadline = time.monotonic() + limit
    while not condition():
        if time.monotonic() > deadline:
            raise WrongResult(f"Waited {limit:g} s for {what}")
        time.sleep(interval)
