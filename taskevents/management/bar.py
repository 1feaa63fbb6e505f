from __future__ import annotations

from typing import Self

from django.core.management.base import OutputWrapper

_WIDTH = 30


class Bar:
    """A progress bar, drawn only on a terminal, so that cron's mail stays clean."""

    def __init__(self, stream: OutputWrapper, total: int, verbosity: int) -> None:
        self.stream, self.total, self.done = stream, total, 0
        self.shown = bool(verbosity and total and stream.isatty())

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        self.erase()

    def advance(self, tasks: int) -> None:
        self.done = min(self.done + tasks, self.total)
        if self.shown:
            filled = "#" * (_WIDTH * self.done // self.total)
            self._draw(f"[{filled:<{_WIDTH}}] {self.done:,} of {self.total:,} tasks")

    def erase(self) -> None:
        if self.shown:
            self._draw("")

    def _draw(self, line: str) -> None:
        self.stream.write(f"\r\x1b[K{line}", style_func=str, ending="")
        self.stream.flush()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
