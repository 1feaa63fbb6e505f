"""Helpers for a site's own tests. They use the real storage, and work inside `TestCase`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from unittest import mock
from uuid import UUID

from django.db import DatabaseError, transaction
from django.db.models import Q
from django.test import TestCase

from taskevents import clock, payloads
from taskevents.exceptions import CallError, leaves
from taskevents.jobs import delivery, dispatch
from taskevents.log import creation, sql
from taskevents.log.locking import locked
from taskevents.log.replay import replay
from taskevents.log.settle import enforce, sweep
from taskevents.models import ENDINGS, Attempt, Event, Task, database

__all__ = ["WorkerLost", "assert_timeline", "hold_jobs", "lose_worker", "move_clock", "run_jobs"]

_MAX_DELIVERIES = 100


class WorkerLost(BaseException):
    """Raise this from a mock inside a job, to lose its worker at that line."""


@contextmanager
def hold_jobs() -> Iterator[None]:
    """Send nothing to the queue. `TestCase` never commits, so only other tests need this."""
    with mock.patch.object(dispatch, "held", True):
        yield


@contextmanager
def _committing() -> Iterator[None]:
    with hold_jobs(), TestCase.captureOnCommitCallbacks(using=database(), execute=True):
        yield


def run_jobs(*, raise_errors: bool = True, limit: int | None = None) -> int:
    """Run due jobs here and now, with all that they set off, and return how many runs there were."""
    deliveries: Counter[UUID] = Counter()
    hooked: set[UUID] = set()  # An `on_end` that fails is not due again at once.
    while due := [task for task in _due() if task.id not in hooked]:
        for task in due:
            if deliveries.total() == limit:
                return limit
            if deliveries[task.id] == _MAX_DELIVERIES:
                raise AssertionError(f"{task} is still due after {_MAX_DELIVERIES} runs.")
            deliveries[task.id] += 1
            if task.status in ENDINGS:
                hooked.add(task.id)
            _deliver(task, raise_errors)
    return deliveries.total()


def _due() -> list[Task]:
    with _committing():
        sweep()
    now = creation.now(sql.connection())
    jobs = Task.objects.using(database()).exclude(job="").order_by("created_at", "position")
    candidates = jobs.filter(Q(status="pending") | Q(status__in=ENDINGS, due_at__isnull=False))
    ledgers = ((task, json.loads(task.ledger_json)) for task in candidates)
    return [
        task
        for task, ledger in ledgers
        if (ledger["on_end"] if task.status in ENDINGS else ledger["not_before"] <= now)
    ]


@contextmanager
def _surviving_failed_queries() -> Iterator[None]:
    """A failed query breaks a test's transaction, where a worker has none to break."""
    db, run_job = sql.connection(), delivery.run_job

    def in_savepoint(*args: Any) -> None:
        savepoint: Any = transaction.atomic(db.alias)
        savepoint._from_testcase = True  # It is no transaction of the job's, which `once` would refuse.
        savepoint.__enter__()
        try:
            run_job(*args)
        finally:
            with suppress(DatabaseError):  # Told of no error, it rolls back only if it is broken.
                savepoint.__exit__(None, None, None)

    with mock.patch.object(delivery, "run_job", in_savepoint if db.in_atomic_block else run_job):
        yield


def _deliver(task: Task, raise_errors: bool) -> None:
    with _committing(), _surviving_failed_queries():
        try:
            delivery.deliver(str(task.id))
        except BaseException as error:
            errors = [leaf for leaf in leaves(error) if not isinstance(leaf, WorkerLost)]
            if any(raise_errors or not isinstance(leaf, Exception) for leaf in errors):
                raise


def lose_worker(task: Any) -> None:
    """Let the lease of the attempt that holds a task run out. Its `run` is refused from then on."""
    with _committing(), locked(payloads.task_id(task)) as log:
        if log.ended or not log.row.holder_id:
            raise CallError(f"No worker holds task {log.id}. Claim it first, or raise WorkerLost in its job.")
        attempt = Attempt.objects.using(database()).filter(pk=log.row.holder_id)
        attempt.update(lease_until=log.now - 1, suspect=True)
        enforce(log)


@contextmanager
def move_clock(by: float | timedelta) -> Iterator[None]:
    """Put the clock of leases, backoff, timeouts and deadlines forward, and settle what falls due."""
    with mock.patch.object(clock, "offset", clock.offset + payloads.seconds(by, "by", zero=True)):
        with _committing():
            sweep()
        yield


def assert_timeline(task: Any, *expected: str | tuple[str, Any], exact: bool = False) -> None:
    """Assert that these events happened in this order. With `exact`, that there were no others.

    An event is its type, or a pair of its type and its data. A dict matches data that has its items.
    """
    __tracebackhide__ = True
    if not expected:
        raise TypeError("Name at least one event.")
    events, position = list(replay(task)), 0
    for wanted in expected:
        candidates = events[position : position + 1] if exact else events[position:]
        if not (found := next((event for event in candidates if _matches(event, wanted)), None)):
            place = f"as event {position + 1}" if exact else f"after event {position}"
            raise AssertionError(f"Expected {wanted!r} {place}, in:\n{_listing(events)}")
        position = found.seq
    if exact and position < len(events):
        raise AssertionError(f"Expected nothing after event {position}, in:\n{_listing(events)}")


def _matches(event: Event, wanted: str | tuple[str, Any]) -> bool:
    if isinstance(wanted, str):
        return event.type == wanted
    type, data, found = wanted[0], payloads.clean(wanted[1], "data"), _content(event)
    if isinstance(data, dict) and isinstance(found, dict):
        found = {key: found[key] for key in data if key in found}
    return event.type == type and bool(found == data)


def _content(event: Event) -> Any:
    """Its data, or for an event that has none, what it does to the state."""
    body = event.as_dict()
    return body.get("data", body.get("set", body.get("append")))


def _listing(events: list[Event]) -> str:
    return "\n".join(f"{event.seq:>4} {event.type} {_content(event)!r:.200}" for event in events)
