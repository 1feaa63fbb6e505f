"""Check stored logs for missing rows, events after the ending, and a state that differs from its events."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from taskevents import payloads
from taskevents.log.audit import audit
from taskevents.log.incidents import MAX_ROWS
from taskevents.log.locking import missing
from taskevents.management.bar import Bar, counted
from taskevents.models import Task, database


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="The tasks to check; all of them by default.")


def handle(command: BaseCommand, *, ids: list[str], verbosity: int, **_: Any) -> None:
    tasks = Task.objects.using(database()).all()
    if wanted := {payloads.task_id(given) for given in ids}:
        tasks = tasks.filter(pk__in=wanted)
        if unknown := wanted - set(tasks.values_list("pk", flat=True)):
            raise missing(min(unknown))
    checked = faulty = 0
    with Bar(command.stderr, tasks.count(), verbosity) as bar:
        for batch in audit(tasks):
            for task_id, faults in batch.items():
                if faults:
                    faulty += 1
                    bar.erase()
                    more = [f"And {counted(len(faults) - MAX_ROWS, 'more fault')}."] * (
                        len(faults) > MAX_ROWS
                    )
                    for line in [*faults[:MAX_ROWS], *more]:
                        command.stdout.write(f"{task_id}: {line}")
            checked += len(batch)
            bar.advance(len(batch))
    if faulty:
        raise CommandError(f"Found faults in {faulty:,} of {counted(checked, 'task')}.")
    if verbosity:
        command.stdout.write(f"Checked {counted(checked, 'task')} and found no fault.")
