"""Trouble that explains a complaint but is no part of the sequence. Counted in memory, stored later."""

from __future__ import annotations

import os
import threading
import time
from typing import Any
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import F

from taskevents.aside import logged
from taskevents.clock import as_datetime
from taskevents.log import sql
from taskevents.log.locking import Locked, writing
from taskevents.models import Incident, Task, database
from taskevents.payloads import storable

MAX_ROWS = 20  # For each task and kind, so that one kind can't crowd out another. Later ones join the last.
_MAX_PENDING = 1000
_MAX_PER_FLUSH = 50
_PATIENCE = 1.0

_pending: dict[tuple[UUID, str], list[Any]] = {}
_flushing = threading.Lock()


def _forget_parent() -> None:
    global _flushing
    _pending.clear()
    _flushing = threading.Lock()


os.register_at_fork(after_in_child=_forget_parent)


def note(task_id: UUID, kind: str, seq: int, detail: str = "") -> None:
    if len(_pending) < _MAX_PENDING:
        _pending.setdefault((task_id, kind), [seq, detail, 0])[2] += 1


def flush_on_commit() -> None:
    if _pending or _flushing.locked():
        with logged("recording an incident"):  # Even asking needs a connection.
            transaction.on_commit(flush, database())


def flush() -> None:
    # Waits for another thread's, which would be lost if the process ended next.
    if _flushing.acquire(timeout=_PATIENCE):
        try:
            _store_pending()
        finally:
            _flushing.release()


def _store_pending() -> None:
    for key in list(_pending)[:_MAX_PER_FLUSH]:
        if noted := _pending.pop(key, None):
            with logged("recording an incident"):
                try:
                    _store(*key, *noted)
                except Locked, IntegrityError:
                    _pending.setdefault(key, [*noted[:2], 0])[2] += noted[2]
                    return


def _store(task_id: UUID, kind: str, seq: int, detail: str, count: int) -> None:
    db, now = sql.connection(), as_datetime(time.time())
    rows = Incident.objects.using(db.alias).filter(task=task_id, kind=kind)
    with writing(db, wait=False):
        if not (task := Task.objects.using(db.alias).filter(pk=task_id).values("head").first()):
            return
        seq, known = min(seq, task["head"]), list(rows.values_list("seq", flat=True))
        if seq in known or len(known) >= MAX_ROWS:
            rows.filter(seq=seq if seq in known else max(known)).update(count=F("count") + count, last_at=now)
        else:
            rows.create(
                task_id=task_id, kind=kind, seq=seq, count=count, detail=storable(detail), last_at=now
            )
