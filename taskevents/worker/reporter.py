"""Reports: calls that return at once. This module needs no Django settings, so remote workers share it."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sized
from contextvars import ContextVar
from decimal import Decimal
from itertools import count
from numbers import Integral, Real
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from taskevents import payloads
from taskevents.exceptions import InvalidPayload, Retry, Stop, TaskError
from taskevents.payloads import MAX_SAFE_INTEGER, MAX_TEXT
from taskevents.worker.buffer import Buffer

T = TypeVar("T")

LEVELS = ("debug", "info", "warning", "error", "critical")
MAX_OPEN_STEPS = 100
MAX_METRICS = 100

current_run: ContextVar[Reporter | None] = ContextVar("taskevents.run", default=None)
recordings: ContextVar[tuple[Recording, ...]] = ContextVar("taskevents.recordings", default=())
_current_step: ContextVar[Step | None] = ContextVar("taskevents.step", default=None)


class Recording:
    """Collects the output of one run while it is in `recordings`."""

    def __init__(self, run: Reporter) -> None:
        self.run = run
        self.texts: list[tuple[str, str]] = []
        self.metrics: dict[str, Any] = {}  # The latest value of each.


class Reporter:
    def __init__(self, attempt: int, metrics: Iterable[str] = ()) -> None:
        self.attempt = attempt
        self._buffer = Buffer()
        self._halted = False  # One flag for the hot paths: `_check_halt` may have something to raise.
        self._streams = {"output"}
        self._metrics = set(metrics)
        self._reported_metrics: set[str] = set()  # By this attempt.
        self._step_numbers = count(1)
        self._open_steps: set[str] = set()

    def _check_halt(self, *, logging: bool = False) -> None:
        raise NotImplementedError

    def _wait_for_room(self) -> None:
        raise NotImplementedError

    def _raise_stop(self, stop: TaskError) -> NoReturn:
        if isinstance(stop, Stop):
            stop.run_id = id(self)
        raise stop.with_traceback(None)

    def progress(self, current: float, total: float | None = None, message: str = "") -> None:
        """Move the bar. Without a total it is indeterminate."""
        if self._halted:
            self._check_halt()
        if type(current) is not int or not 0 <= current <= MAX_SAFE_INTEGER:
            current = _amount(current, "current")
        if total is not None and (type(total) is not int or not 0 <= total <= MAX_SAFE_INTEGER):
            total = _amount(total, "total")
        if type(message) is not str or len(message) > MAX_TEXT:
            message = payloads.text("" if message is None else message, "message", MAX_TEXT)
        self._buffer.add_progress(current, total, message)

    def write(self, text: str, stream: str = "output") -> None:
        """Add to the text that viewers see."""
        if self._halted:
            self._check_halt()
        if type(text) is not str:
            text = payloads.text(text, "text")
        if type(stream) is not str or stream not in self._streams:
            self._streams.add(stream := payloads.name(stream, "stream"))
        for recording in recordings.get():
            if recording.run is self:
                recording.texts.append((stream, text))
        if self._buffer.add_text(stream, text):
            self._wait_for_room()

    def log(self, message: str, level: str | int = "info") -> None:
        """Add a line that viewers see. It still works after a cancel, to say what is being cleaned up."""
        if self._halted:
            self._check_halt(logging=True)
        if type(message) is not str:
            message = str(message)
        if self._buffer.add("log", level if level in LEVELS else _level(level), message, size=len(message)):
            self._wait_for_room()

    def diagnose(self, text: str, level: str | int = "info") -> None:
        """Add a line that only operators see. It never raises because the run has stopped."""
        text = payloads.storable(payloads.text(text, "text"))
        if self._buffer.add("diagnostic", _level(level), text, size=len(text)):
            self._wait_for_room()

    def metric(self, /, **values: float) -> None:
        """Record numbers. Viewers see the latest of each, and the admin charts them."""
        if self._halted:
            self._check_halt()
        numbers = {
            payloads.name(name, "A metric's name"): _number(value, name) for name, value in values.items()
        }
        cleaned = payloads.clean(numbers, "metric")
        if not self._metrics.issuperset(cleaned):
            names = self._metrics.union(cleaned)
            if len(names) > MAX_METRICS or len(payloads.encode(list(names))) > 32_000:
                raise InvalidPayload(f"A task has at most {MAX_METRICS} metrics, with short names.")
            self._metrics = names
        self._reported_metrics.update(cleaned)
        for recording in recordings.get():
            if recording.run is self:
                recording.metrics |= cleaned
        if cleaned and self._buffer.add("metric", cleaned):
            self._wait_for_room()

    def step(self, name: str) -> Step:
        """A named stretch of work, for `with` or `async with`. Steps nest and may overlap."""
        return Step(self, payloads.name(name, "A step's name"))

    def track(
        self, items: Iterable[T], total: float | None = None, start: int = 0, message: str = ""
    ) -> Iterator[T]:
        """Yield the items, counting each as done when the next is asked for. `start` are done already."""
        total = self._begin_tracking(items, total, start, message)
        for done, item in enumerate(items, start + 1):
            yield item
            self.progress(done, total, message)

    async def atrack(
        self, items: AsyncIterable[T], total: float | None = None, start: int = 0, message: str = ""
    ) -> AsyncIterator[T]:
        self.progress(start, total, message)
        async for item in items:
            yield item
            self.progress(start := start + 1, total, message)

    def _begin_tracking(self, items: Any, total: float | None, start: int, message: str) -> float | None:
        if total is None and isinstance(items, Sized):
            total = start + len(items)
        self.progress(start, total, message)
        return total


class Step:
    def __init__(self, run: Reporter, name: str) -> None:
        self._run = run
        self.name = name

    def __enter__(self) -> Step:
        run = self._run
        if run._halted:
            run._check_halt()
        if len(run._open_steps) >= MAX_OPEN_STEPS:
            raise InvalidPayload(f"A task has at most {MAX_OPEN_STEPS} steps open at once.")
        self.id = f"{run.attempt}.{next(run._step_numbers)}"
        self._outer = _current_step.get()
        parent = self._outer.id if self._outer and self._outer._run is run else None
        self._described = {"id": self.id, "name": self.name, "parent": parent}
        run._open_steps.add(self.id)
        _current_step.set(self)
        if run._buffer.add("step_started", self._described):
            run._wait_for_room()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _current_step.set(self._outer)
        self._run._open_steps.discard(self.id)
        stopped = not isinstance(error, Exception) or isinstance(error, Retry)
        outcome = "completed" if error is None else "stopped" if stopped else "failed"
        self._run._buffer.add("step_ended", self._described, outcome)

    async def __aenter__(self) -> Step:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)


def _number(value: Any, label: str) -> float:
    if not isinstance(value, Real | Decimal):
        raise InvalidPayload(f"{label} must be a number, not {value!r:.60}.")
    return int(value) if isinstance(value, Integral) else float(value)


def _amount(value: Any, label: str) -> float:
    number = _number(value, label)
    if not 0 <= number <= MAX_SAFE_INTEGER or math.isnan(number):
        raise InvalidPayload(f"{label} must be from 0 to 2**53, not {value!r:.60}.")
    return number


def _level(level: Any) -> str:
    if type(level) is int:
        return LEVELS[min(max(level // logging.DEBUG - 1, 0), len(LEVELS) - 1)]
    spelled = str(level).strip().lower()
    if (spelled := {"warn": "warning", "fatal": "critical"}.get(spelled, spelled)) not in LEVELS:
        raise InvalidPayload(f"level must be one of {', '.join(LEVELS)}, not {level!r:.60}.")
    return spelled
