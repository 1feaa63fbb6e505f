"""What each process did. A line is written before the deed, in one system call, so a kill loses none."""

import functools
import json
import os
import secrets
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from django.conf import settings
from django.db import InterfaceError, OperationalError

from taskevents import TaskError

DIRECTORY = Path(settings.CHAOS["directory"])
OUTAGES = (OperationalError, InterfaceError)


class Rollback(Exception):
    """Undoes a transaction on purpose."""


class InjectedError(Exception):
    """Fails an attempt on purpose."""

    is_expected = True


@functools.cache
def _file():
    return os.open(DIRECTORY / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def true_time():
    return time.time_ns() / 1e9  # A fault skews time.time().


def note(kind, /, **fields):
    entry = {"is": kind, "at": true_time(), "node": settings.CHAOS["node"], "pid": os.getpid(), **fields}
    os.write(_file(), f"{json.dumps(entry)}\n".encode())


def note_fault(effect, duration=0, **target):
    """Journal a `history.Fault` that starts now. `target` is its `node` or `pid`."""
    now = true_time()
    note("fault", fault={"effect": effect, "start": now, "end": now + duration, **target})


def note_enqueue(task, job, argument, called_at, *, key=None, deadline=None, parent=None):
    """Journal the call that returned `task`. Call it before the commit, so that no stored task lacks one."""
    options = {"key": key, "deadline": deadline, "parent": parent and str(parent)}
    call = {"job": job, "argument": argument, "called_at": called_at, **options}
    note("enqueue", task=str(task.id), is_new=task.is_new, **call)


def tripped(name):
    """Whether the fault of this name was armed. Only one caller hears so."""
    try:
        os.unlink(DIRECTORY / "armed" / name)
    except FileNotFoundError:
        return False
    return True


def new_value():
    return f"w_{secrets.token_hex(6)}"


class Author:
    """Hands out unique values, and records what became of each. See `history.Write` for the statuses."""

    def __init__(self, task, attempt=None):
        self.task, self.attempt = str(task), attempt

    def note(self, kind, /, **fields):
        note(kind, task=self.task, attempt=self.attempt, **fields)

    def announce(self, type, values, status, **details):
        call = secrets.token_hex(6)
        self.note("write", call=call, type=type, values=values, status=status, **details)
        return call

    def reports(self, type, count=1):
        values = [new_value() for _ in range(count)]
        self.announce(type, values, "unknown", report=True)
        return values

    def doomed(self, type):
        """A value for a transaction or savepoint that will be rolled back."""
        self.announce(type, [value := new_value()], "aborted")
        return value

    @contextmanager
    def writing(self, transaction=None):
        """Gives a function that makes a value. Without a transaction, the block is one call that commits."""
        calls = []

        def write(type, value=None, **details):
            value = value or new_value()
            calls.append(self.announce(type, [value], "aborted" if transaction else "unknown", **details))
            return value

        try:
            with transaction or nullcontext():
                yield write
                if transaction:
                    note("outcome", calls=calls, status="unknown")
        except TaskError:
            note("outcome", calls=calls, status="aborted")
            raise
        note("outcome", calls=calls, status="committed")
