"""What happens to a task when nobody does anything: lost workers, timers and missed follow-ups."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError
from django.db.models import F

from taskevents.aside import hurried, later, logged
from taskevents.clock import Clock
from taskevents.exceptions import NotFound
from taskevents.log import children, lifecycle, prompts, sql
from taskevents.log.append import Log
from taskevents.log.deletion import delete_orphaned_tasks
from taskevents.log.heads import heads, is_overdue
from taskevents.log.locking import Locked, evict, locked, update_unless_locked
from taskevents.models import ACTIVE, Attempt, Task, database, overdue_conditions

_INLINE_CHILDREN = 50
_RENEWAL_TIMEOUT = 1.5

_unvisited_parents: ContextVar[list[UUID] | None] = ContextVar("taskevents.unvisited_parents", default=None)


def settle_before_reuse(task_id: UUID) -> bool:
    """Settle a task for a caller who acts on its status and won't read it again. True if it may have ended.

    A reader gives an expired lease a third of its length to be renewed. If that long has passed unwatched,
    this caller waits only briefly: after a database outage, a live worker renews within a second.
    """
    db = sql.connection()
    holders = Task.objects.using(db.alias).filter(pk=task_id, status__in=ACTIVE).values("holder")
    silent = Attempt.objects.using(db.alias).filter(
        pk__in=holders, renewed_at__lt=Clock() - F("task__lease") * 4 / 3
    )
    deadline = time.monotonic() + _RENEWAL_TIMEOUT
    while attempt := silent.values("pk", "renewed_at").first():
        if time.monotonic() >= deadline:
            with suppress(Locked):
                unrenewed = Attempt.objects.using(db.alias).filter(**attempt)
                update_unless_locked(unrenewed, suspect=True, lease_until=attempt["renewed_at"])
            break
        time.sleep(0.1)
    head = heads([task_id]).get(task_id)
    if head and head.overdue:
        settle_hurriedly(task_id)
    return not head or head.overdue or head.ended


def settle_hurriedly(task_id: UUID) -> None:
    """For readers, who wait for no broker, and can read a task that can't be settled."""
    token = hurried.set(True)
    try:
        with logged(f"settling task {task_id}"):
            settle(task_id)
    finally:
        hurried.reset(token)


def _settle_each(task_ids: Iterable[UUID]) -> None:
    """One damaged task must not keep the rest from being settled. An outage ends the pass."""
    for task_id in task_ids:
        with logged(f"settling task {task_id}", but=(OperationalError, InterfaceError)):
            settle(task_id)


def settle(task_id: UUID) -> None:
    """Do whatever is overdue. It never waits for a lock: the next reader tries again."""
    with suppress(Locked, NotFound):
        _judge_lease(task_id)
        with locked(task_id, wait=False) as log:
            children.tally(log)
            enforce(log)


def sweep() -> int:
    """Settle every overdue task, and return how many there were."""
    tasks = Task.objects.using(database())
    timers, leases, _ = overdue_conditions()
    overdue: set[Any] = {
        *tasks.filter(timers).values_list("pk", flat=True),
        *tasks.filter(leases).values_list("pk", flat=True),
        *tasks.filter(uncounted_by__isnull=False).values_list("uncounted_by", flat=True).distinct(),
    }
    _settle_each(overdue)
    delete_orphaned_tasks()  # In case a process died between a task's ending and its deletion.
    return len(overdue)


def _settle_children(parent_id: UUID, limit: int | None = None) -> None:
    """Settling a child calls this for its own children. Those calls are queued, so depth costs no stack."""
    if (unvisited := _unvisited_parents.get()) is not None:
        return unvisited.append(parent_id)
    with _unvisited_parents.set(unvisited := [parent_id]):
        while unvisited:
            parent_id = unvisited.pop()
            overdue = Task.objects.using(database()).filter(is_overdue(), parent=parent_id).active()
            child_ids = list(overdue.values_list("pk", flat=True)[:limit])
            _settle_each(child_ids)
            if len(child_ids) == limit:
                later(_settle_children, parent_id)


def _judge_lease(task_id: UUID) -> None:
    """A first expiry may be our own outage, so the worker gets a third of a lease to show that it lives."""
    db = sql.connection()
    tasks = Task.objects.using(db.alias).filter(
        pk=task_id, status__in=ACTIVE, holder__lease_until__lt=Clock()
    )
    for holder, suspect, lease in tasks.values_list("holder", "holder__suspect", "lease"):
        if suspect:
            evict(db, holder)
            continue
        expired = Attempt.objects.using(db.alias).filter(pk=holder, suspect=False, lease_until__lt=Clock())
        marked = update_unless_locked(expired, suspect=True, lease_until=Clock() + lease / 3)
        if not marked and expired.filter(lease_until__lt=Clock() - lease / 3).exists():
            evict(db, holder)  # It froze in a transaction that renews the lease.


def enforce(log: Log) -> None:
    """Apply everything that is overdue to a locked task."""
    if log.row.holder_id and not log.ended:
        attempt = apply_left_cancel(log)
        if attempt.suspect and attempt.lease_until < log.now and not log.ended:
            silence = f"{attempt.worker} was last heard from {log.now - attempt.renewed_at:.0f} s earlier."
            lifecycle.fail_attempt(log, lifecycle.WORKER_LOST, silence)
    enforce_timers(log)


def apply_left_cancel(log: Log) -> Attempt:
    """Act on a cancel that found the task locked, and return the latest attempt, where it was left."""
    attempt = Attempt.objects.using(log.db.alias).get(task=log.id, number=log.row.attempt)
    if attempt.cancel_request:
        lifecycle.cancel(log, **json.loads(attempt.cancel_request))
    return attempt


def enforce_timers(log: Log) -> None:
    if log.row.due_at is None or log.row.due_at > log.now:
        return
    timers = log.ledger.timers
    while timers and timers[name := min(timers, key=timers.__getitem__)] <= log.now:
        del timers[name]
        match name:
            case "deadline":
                lifecycle.fail(log, lifecycle.DEADLINE_EXCEEDED)
            case "timeout":
                lifecycle.fail_attempt(log, lifecycle.TIMED_OUT)
            case "abandon":
                lifecycle.fail(log, log.ledger.last_error or lifecycle.WORKER_LOST)
            case "cancel":
                lifecycle.cancel_now(log)
            case "send":
                lifecycle.send(log)
            case "cascade":
                lifecycle.cascade(log)
            case "visit":
                children.drop_deleted(log)
                children.schedule_visit(log)
                log.after_commit(lambda: _settle_children(log.id, _INLINE_CHILDREN))
            case _:
                prompts.expire(log, name)
