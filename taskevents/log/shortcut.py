"""On PostgreSQL, a writer that knows the task's row can lock it, check it and write in one round trip."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from django.db.models import Exists, Q, QuerySet

from taskevents.clock import Clock
from taskevents.log import sql
from taskevents.log.append import ROW_COLUMNS, Log, Row, inserts
from taskevents.log.locking import for_update
from taskevents.models import Event, Task

# Every other column of `Row` changes only together with one of these, but for `former_owner`.
_VERSION = ("head", "mark", "holder_id", "writes", "reported", "ledger_json")


def is_possible(db: sql.Connection) -> bool:
    return db.vendor == "postgresql" and db.get_autocommit()


def _row_query(task_id: UUID) -> QuerySet[Any, Any]:
    return Task.objects.filter(pk=task_id).values_list(Clock(), *ROW_COLUMNS)


def peek(task_id: UUID) -> Log | None:
    """The task, read without its lock, if `save_if_unchanged` can follow."""
    db = sql.connection()
    rows = sql.select(db, _row_query, task_id) if is_possible(db) else ()
    return Log(db, task_id, Row(*rows[0][1:]), rows[0][0]) if rows else None


def _unchanged(task_id: UUID, *version: Any) -> QuerySet[Any, Any]:
    tasks = Task.objects.filter(pk=task_id, former_owner=None, **dict(zip(_VERSION, version, strict=True)))
    return for_update(tasks.filter(Q(due_at=None) | Q(due_at__gt=Clock())), wait=False).values("pk")


def _unchanged_without_key(task_id: UUID, key: str, *version: Any) -> QuerySet[Any, Any]:
    return _unchanged(task_id, *version).filter(~Exists(Event.objects.filter(task=task_id, key=key)))


def save_if_unchanged(log: Log, key: str | None = None) -> bool:
    """Commit what was appended to a row that was not locked.

    The numbers stay gapless because nothing is written unless the row, under its lock, still has the head
    that they follow. False means that it has moved on, is locked, has a timer due, or has the `key` already.
    """
    db, version = log.db, [log.before[column] for column in _VERSION]
    if key:
        held = sql.statement(db, _unchanged_without_key, log.id, key, *version)
    else:
        held = sql.statement(db, _unchanged, log.id, *version)
    changes = log.changes()
    added = [(f"{text} WHERE EXISTS (TABLE held)", params) for text, params in inserts(db, [log])]
    text, params = sql.update_task(db, log.id, changes)
    update = f"{text} AND EXISTS (TABLE held)", params
    if saved := bool(sql.run(db, sql.joined([*added, update], held=held))):
        log.follow_up(changes)
    return saved
