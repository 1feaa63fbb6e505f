"""Settle overdue tasks: lost workers, lost messages, timeouts, deadlines and expired prompts."""

from __future__ import annotations

import re
import time
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from typing import Any

from django.core.management.base import BaseCommand
from django.db import connections

from taskevents.aside import logged
from taskevents.log.settle import sweep

_INTERVAL = re.compile(r"(\d{1,6}(?:\.\d*)?|\.\d+)\s*(s|m|h|)", re.ASCII)
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def _interval(text: str) -> float:
    if (match := _INTERVAL.fullmatch(text.strip().lower())) and float(match[1]):
        return float(match[1]) * _UNITS[match[2]]
    raise ArgumentTypeError(f"{text!r} is not a positive length of time, such as 10, 10s, 5m or 1h.")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--every", type=_interval, metavar="SECONDS", help="Keep sweeping at this interval, until stopped."
    )


def handle(command: BaseCommand, *, every: float | None, verbosity: int, **_: Any) -> None:
    def say(message: str) -> None:
        if verbosity:
            command.stdout.write(message)

    if every is None:
        return say(_summary(sweep()))
    say(f"Sweeping every {every:g} s.")
    with suppress(KeyboardInterrupt):
        while True:
            with logged("sweeping"):  # The database may be restarting.
                if overdue := sweep():
                    say(_summary(overdue))
            connections.close_all()
            time.sleep(every)


def _summary(overdue: int) -> str:
    return f"{overdue:,} {'task was' if overdue == 1 else 'tasks were'} overdue."
