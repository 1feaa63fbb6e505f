"""Starting an attempt, and what it keeps of the one before."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError
from django.db.models import QuerySet

from taskevents import exact
from taskevents.clock import as_datetime
from taskevents.exceptions import Busy, Superseded, TaskError
from taskevents.log import lifecycle, reports, shortcut, sql
from taskevents.log.append import Log
from taskevents.log.children import PARENT_CANCELLED
from taskevents.log.locking import Locked, locked
from taskevents.log.settle import apply_left_cancel, enforce_timers, settle
from taskevents.log.snapshots import read_text
from taskevents.models import ACTIVE, Attempt, Event, Saved, Task

_CLAIM_PATIENCE = 5


class Held(Busy):
    """A live attempt holds the task."""


class TooEarly(Busy):
    """The task's backoff has not run out."""


def begin(
    task_id: UUID,
    worker: str,
    *,
    keep_backoff: bool = False,
    holder: int | None = None,
    validate: Callable[[], object] = lambda: None,
) -> Log:
    """Start an attempt, or raise `Busy` or `Finished`. The returned log is no longer locked.

    `validate` may refuse a task that could be claimed, by raising.
    """
    db, holder = sql.connection(), holder or secrets.randbits(62) + 1
    try:
        return _claim(task_id, lambda log: _begin(log, worker, holder, keep_backoff, validate))
    except OperationalError, InterfaceError:
        if db.in_atomic_block or db.vendor == "sqlite" or not (log := _find_claim(db, task_id, holder)):
            raise
        return log


def _find_claim(db: sql.Connection, task_id: UUID, holder: int) -> Log | None:
    """If only the commit's answer was lost, giving up would cost the task an attempt."""
    give_up = time.monotonic() + _CLAIM_PATIENCE
    while time.monotonic() < give_up:
        db.close()
        try:
            with locked(task_id, holder=holder) as log:
                return log
        except Superseded:
            break
        except OperationalError, InterfaceError:
            time.sleep(0.1)
    return None


def _claim(task_id: UUID, start_attempt: Callable[[Log], TaskError | None]) -> Log:
    # A first attempt inherits nothing, so the task's row says all there is to know.
    if (fresh := shortcut.peek(task_id)) and not fresh.row.attempt:
        refusal = start_attempt(fresh)
        if not refusal and shortcut.save_if_unchanged(fresh):
            return fresh
    try:
        with locked(task_id, wait=False) as log:
            refusal = start_attempt(log)
        if not refusal:
            return log
        if not log.row.holder_id or log.ended:
            raise refusal
    except Locked:
        pass
    # There may be a live attempt, whose lock is not worth waiting for.
    settle(task_id)
    held = Task.objects.using(sql.connection().alias).filter(
        pk=task_id, status__in=ACTIVE, holder__isnull=False
    )
    for number, lease, suspect in held.values_list("attempt", "lease", "holder__suspect"):
        raise Held(f"Attempt {number} holds task {task_id}.", lease / 3 if suspect else lease)
    with locked(task_id) as log:
        refusal = start_attempt(log)
    if refusal:
        raise refusal
    return log


def _begin(
    log: Log, worker: str, holder: int, keep_backoff: bool, validate: Callable[[], object]
) -> TaskError | None:
    """A refusal is returned, not raised, so that what was settled on the way still commits."""
    row = log.row
    enforce_timers(log)
    if row.status == "pending" and row.attempt:
        apply_left_cancel(log)
    if row.status == "pending" and row.parent_id and _is_cancelled(log, sql.from_db(row.parent_id)):
        lifecycle.cancel(log, None, PARENT_CANCELLED, force=False)
    if log.ended:
        return lifecycle.finished(log)
    if row.status != "pending":
        return (Held if row.holder_id else Busy)(f"Task {log.id} is {row.status}.", row.lease)
    if keep_backoff and log.ledger.not_before > log.now:
        return TooEarly(f"Task {log.id} is waiting to be retried.", log.ledger.not_before - log.now)
    validate()
    attempt = Attempt(
        id=holder,
        task_id=log.id,
        number=row.attempt + 1,
        worker=worker,
        started_at=as_datetime(log.now),
        renewed_at=log.now,
        lease_until=log.now + row.lease,
    )
    log.statements += sql.insert_objects(log.db, [attempt])
    was_retried = log.state["retry_at"] is not None
    log.duties.discard("send")
    lifecycle.start(log, attempt.id)
    if attempt.number > 1:
        _withdraw(log, was_retried)
    return None


def _is_cancelled(log: Log, task_id: UUID) -> bool:
    return Task.objects.using(log.db.alias).filter(pk=task_id, cancel_requested=True).exists()


def _saved_query(task_id: UUID, slot: str) -> QuerySet[Any, Any]:
    return Saved.objects.filter(task=task_id, slot=slot).values_list("value")


def load(task_id: UUID, slot: str) -> str | None:
    rows = sql.select(sql.connection(), _saved_query, task_id, slot)
    return rows[0][0] if rows else None


def build_insert(
    db: sql.Connection, task_id: UUID, slot: str, value: str, metadata: str | None
) -> list[sql.Statement]:
    row = sql.to_db(db, task_id), slot, value, metadata
    return sql.inserts(db, Saved, ("task_id", "slot", "value", "metadata"), [row])


def save_checkpoint(log: Log, values: dict[str, Any], spoken: list[str]) -> str:
    """Merge into the checkpoint and return it, as stored. Whatever is shown so far outlives this attempt."""
    row = Saved.objects.using(log.db.alias).filter(task=log.id, slot="checkpoint")
    earlier = load(log.id, "checkpoint")
    stored = exact.dumps(exact.loads(earlier or "{}") | values, "checkpoint")
    if earlier:
        row.update(value=stored)
    else:
        row.create(task_id=log.id, slot="checkpoint", value=stored)
    log.append("fact", "task.checkpoint")
    log.ledger.checkpoint = {
        "seq": log.row.head,
        "progress": log.state["progress"],
        "text_lengths": dict(log.ledger.text_lengths),
        "spoken": spoken,
        "at": log.now,
        "metrics": log.state["metrics"],
    }
    return stored


def _withdraw(log: Log, was_retried: bool) -> None:
    """The function runs again from the top, and would show its output since the checkpoint twice."""
    ledger, checkpoint = log.ledger, log.ledger.checkpoint
    lengths = checkpoint.get("text_lengths", {})
    effect: dict[str, Any] = {}
    # A wait lost no work, and a map that is still counting keeps its bar.
    if was_retried and not ledger.maps and log.state["progress"] != checkpoint.get("progress"):
        effect["progress"] = checkpoint.get("progress")
    if lengths != ledger.text_lengths:
        effect["text"] = {}
    data = {"after": checkpoint.get("seq", 0)}
    once_metrics = checkpoint.get("once_metrics", {})  # For each name: the seq and value that `once` keeps.
    metric_events = Event.objects.using(log.db.alias).filter(
        task=log.id, kind="metric", seq__gt=data["after"]
    )
    if log.state["metrics"] and metric_events.exists():
        # A checkpoint of format 1 has no metrics.
        kept = checkpoint.get("metrics", log.state["metrics"] if data["after"] else {})
        effect["metrics"] = kept | {name: value for name, (_, value) in once_metrics.items()}
        data["metrics_after"] = {name: seq for name, (seq, _) in once_metrics.items()}
    if not effect:
        return
    rows = ledger.text_rows if lengths and "text" in effect else 0
    text, _ = read_text(log.db, log.id, ledger.text_from, log.row.head, rows)
    log.append("lifecycle", "task.withdrawn", data, set=effect)
    for stream, whole in text.items():
        units = whole.encode("utf-16-le", "surrogatepass")[: 2 * lengths.get(stream, 0)]
        reports.append_text(log, stream, units.decode("utf-16-le", "surrogatepass"))
