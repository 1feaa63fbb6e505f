"""Show a task's events until it ends. Exits with 0 if it completed, 1 if it failed, 3 if it was cancelled."""

from __future__ import annotations

import json
import os
import sys
import time
from argparse import ArgumentParser
from contextlib import closing
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError, InterfaceError, OperationalError, connections

from taskevents import payloads
from taskevents.exceptions import TaskError
from taskevents.live import frames
from taskevents.log import pages
from taskevents.log.cursors import Cursor
from taskevents.log.snapshots import Snapshot, snapshot
from taskevents.management.timeline import Timeline

_EXIT_CODES = {"completed": 0, "failed": 1, "cancelled": 3}
_UNKNOWN, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141
_PAUSE = 0.1


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("task", metavar="ID", help="The task's id.")
    parser.add_argument("--after", default="0", metavar="CURSOR", help="Start after this cursor or seq.")
    parser.add_argument(
        "--json", action="store_true", dest="as_json", help="Print one JSON event on each line."
    )


def handle(command: BaseCommand, *, task: str, after: str, as_json: bool, **_: Any) -> None:
    try:
        cursor, start = Cursor.parse(after), snapshot(task)
        with closing(JsonLines(command) if as_json else Timeline(command, start)) as output:
            code = _EXIT_CODES[_follow(command, start, cursor, output)]
    except TaskError as error:
        raise CommandError(error, returncode=_UNKNOWN) from error
    except DatabaseError as error:  # A traceback would exit with 1, which says that the task failed.
        raise CommandError(f"The database can't be read: {error}", returncode=_UNKNOWN) from error
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        code = _PIPE_CLOSED
    if code:
        sys.exit(code)


class JsonLines:
    def __init__(self, command: BaseCommand) -> None:
        self.out = command.stdout

    def event(self, event: dict[str, Any]) -> None:
        self.out.write(payloads.encode(event))

    def gap(self, after: int, snapshot: Snapshot) -> None:
        self.out.write(frames.snapshot(snapshot))

    def rest(self, state: dict[str, Any]) -> None:
        self.out.flush()

    def close(self) -> None:
        self.out.flush()


def _follow(command: BaseCommand, start: Snapshot, cursor: Cursor, output: JsonLines | Timeline) -> str:
    """Returns the ending. The state starts from a snapshot, because `cursor` may skip what set it."""
    state, known = start.state, start.seq
    while True:
        reading = _read_patiently(command, start, cursor)
        if isinstance(reading, Snapshot):
            output.gap(cursor.seq, reading)
            state, known = reading.state, reading.seq
        else:
            for event in map(json.loads, reading.bodies):
                output.event(event)
                if event["seq"] > known:
                    state.update(event.get("set", ()))
        if reading.ended:
            return str(state["status"])
        cursor = Cursor.parse(reading.cursor)
        if isinstance(reading, pages.Page) and not reading.more:
            output.rest(state)
            time.sleep(_PAUSE)


def _read_patiently(command: BaseCommand, start: Snapshot, after: Cursor) -> pages.Page | Snapshot:
    told = False
    while True:
        try:
            return pages.read(start.task, after)
        except OperationalError, InterfaceError:
            if not told:
                command.stderr.write("The database does not answer. Waiting for it.")
            told = True
            connections.close_all()
            time.sleep(_PAUSE * 5)
