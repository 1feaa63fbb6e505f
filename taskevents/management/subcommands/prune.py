"""Drop the events of tasks that ended long ago, or with --tasks the tasks themselves."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from django.core.management.base import BaseCommand

from taskevents.clock import as_datetime
from taskevents.log import health, retention
from taskevents.management.bar import Bar, counted
from taskevents.payloads import MAX_SECONDS

_AGE = re.compile(r"(\d{1,10}(?:\.\d{1,2})?)\s*([a-z]*)", re.ASCII)
_UNITS = {
    spelling: seconds
    for spellings, seconds in (
        ("s sec secs second seconds", 1),
        ("min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w week weeks", 7 * 86_400),
        ("y year years", 365 * 86_400),
    )
    for spelling in spellings.split()
}


def _age(text: str) -> float:
    match = _AGE.fullmatch(text.strip().lower())
    if match and match[2] == "m":
        raise ArgumentTypeError(f"{text!r} could be minutes or months; write {match[1]}min, or use days.")
    if not match or match[2] not in _UNITS:
        raise ArgumentTypeError(f"{text!r} is not a number with a unit, such as 90min, 12h, 30d, 8w or 1y.")
    if (seconds := float(match[1]) * _UNITS[match[2]]) > MAX_SECONDS:
        raise ArgumentTypeError(f"{text!r} is more than the limit of 10 years.")
    return seconds


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--older-than",
        type=_age,
        required=True,
        metavar="AGE",
        help="The time since the ending, such as 30d.",
    )
    parser.add_argument("--tasks", action="store_true", help="Delete the tasks too, with their children.")
    parser.add_argument("--dry-run", action="store_true", help="Only count what would go.")


def handle(
    command: BaseCommand, *, older_than: float, tasks: bool, dry_run: bool, verbosity: int, **_: Any
) -> None:
    before, pruned, events = as_datetime(health.now() - older_than), 0, 0
    with Bar(command.stderr, retention.candidates(before, whole=tasks).count(), verbosity) as bar:
        for tally in retention.prune(before, whole=tasks, dry_run=dry_run):
            pruned, events = pruned + tally.tasks, events + tally.events
            bar.advance(tally.examined)
    if verbosity:
        verb, joint = "Would delete" if dry_run else "Deleted", "and" if tasks else "of"
        command.stdout.write(f"{verb} {counted(events, 'event')} {joint} {counted(pruned, 'task')}.")
