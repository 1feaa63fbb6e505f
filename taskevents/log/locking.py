"""The task's lock, on each database."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from uuid import UUID

from django.db import OperationalError, transaction
from django.db.models import BooleanField, F, Func, QuerySet, TextField, Value

from taskevents.clock import Clock
from taskevents.exceptions import NotFound, Superseded
from taskevents.log import sql
from taskevents.log.append import ROW_COLUMNS, Log, Row, save_together
from taskevents.models import Task

_SQLITE_BRIEF_WAIT = 25  # Milliseconds.
_SQLITE_PATIENCE = 30

# A process that freezes while it holds the lock must not hold the task for ever. PostgreSQL ends a
# transaction of ours that idles for a lease. A worker's own transaction may idle as long as it likes, so it
# is tagged instead, and `evict` ends it once the attempt is lost.
_idle_limit = partial(
    Func,
    template="set_config('idle_in_transaction_session_timeout', "
    "(least(greatest(%(expressions)s, 5), 3600) * 1000)::int::text, true)",
    output_field=TextField(),
)
HOLDER_TAG = Func(F("holder_id"), function="pg_try_advisory_xact_lock_shared", output_field=BooleanField())


class Locked(Exception):
    """Another transaction has the lock, and the caller would not wait."""


def missing(task_id: UUID) -> NotFound:
    return NotFound(f"There is no task {task_id}.")


def for_update(rows: QuerySet[Any, Any], *, wait: bool) -> QuerySet[Any, Any]:
    features = sql.connection().features
    return rows.select_for_update(skip_locked=not wait, no_key=features.has_select_for_no_key_update)


@cache
def _lock_query(vendor: str, wait: bool, outermost: bool) -> Callable[..., QuerySet[Any, Any]]:
    def build(task_id: UUID, holder: int | None = None) -> QuerySet[Any, Any]:
        tasks = Task.objects.filter(pk=task_id, **({"holder": holder} if holder else {}))
        extra = [_idle_limit(F("lease"))] if outermost else [HOLDER_TAG] if holder else []
        columns: list[Any] = [Clock(), *ROW_COLUMNS, *(extra if vendor == "postgresql" else [])]
        return for_update(tasks, wait=wait).values_list(*columns)

    return build


@contextmanager
def locked(task_id: UUID, *, wait: bool = True, holder: int | None = None) -> Iterator[Log]:
    """Lock a task for the block, and save what the block appended. With `holder`, only for that attempt."""
    db = sql.connection()
    query = _lock_query(db.vendor, wait, not db.in_atomic_block)
    with writing(db, wait=wait):
        rows = sql.select(db, query, task_id, holder) if holder else sql.select(db, query, task_id)
        if not rows:
            holders = list(Task.objects.using(db.alias).filter(pk=task_id).values_list("holder", flat=True))
            if not holders:
                raise missing(task_id)
            if holder and holders != [holder]:
                raise Superseded(f"This attempt no longer holds task {task_id}.")
            raise Locked if not wait else missing(task_id)
        log = Log(db, task_id, Row(*rows[0][1 : len(ROW_COLUMNS) + 1]), rows[0][0])
        yield log
        log.save()


def _free_query(tasks: QuerySet[Task]) -> QuerySet[Any, Any]:
    limit = [_idle_limit(F("lease"))] if sql.connection().vendor == "postgresql" else []
    return for_update(tasks, wait=False).values_list("id", Clock(), *ROW_COLUMNS, *limit)


@contextmanager
def locked_together(task_ids: Iterable[UUID]) -> Iterator[dict[UUID, Log]]:
    """As `locked`, in a transaction of its own, for those of the tasks that need no wait."""
    db, logs = sql.connection(), {}
    with writing(db, wait=False):
        for stored_id, now, *columns in sql.select_among(db, _free_query, task_ids):
            task_id = sql.from_db(stored_id)
            logs[task_id] = Log(db, task_id, Row(*columns[: len(ROW_COLUMNS)]), now)
        yield logs
        save_together(db, logs.values())


def update_unless_locked(rows: QuerySet[Any, Any], **values: Any) -> bool:
    db = sql.connection()
    idle_limit = [_idle_limit(Value(0))] if db.vendor == "postgresql" and not db.in_atomic_block else []
    with writing(db, wait=False):
        return bool(for_update(rows, wait=False).values_list("pk", *idle_limit) and rows.update(**values))


def writing(db: sql.Connection, *, wait: bool = True) -> Any:
    """A transaction, or a savepoint in the caller's, that is going to write."""
    return _sqlite_writing(db, wait) if db.vendor == "sqlite" else transaction.atomic(db.alias)


@contextmanager
def _sqlite_writing(db: sql.Connection, wait: bool) -> Iterator[None]:
    # SQLite has one lock, which a transaction can wait for only if it has not read yet. So write first.
    give_up = time.monotonic() + (0 if db.in_atomic_block else _SQLITE_PATIENCE)
    while True:
        try:
            with ExitStack() as opening, _busy_timeout(db, None if wait else _SQLITE_BRIEF_WAIT):
                opening.enter_context(transaction.atomic(db.alias))
                sql.run(db, (f"UPDATE {Task._meta.db_table} SET head = head WHERE 0", ()))
                opened = opening.pop_all()
            break
        except OperationalError as error:
            if "locked" not in str(error) or (wait and time.monotonic() > give_up):
                raise
            if not wait:
                raise Locked from None
            time.sleep(0.005)
    with opened:
        yield


@contextmanager
def _busy_timeout(db: sql.Connection, milliseconds: int | None) -> Iterator[None]:
    if milliseconds is None:
        yield
        return
    ((usual,),) = sql.fetch(db, ("PRAGMA busy_timeout", ()))
    sql.run(db, (f"PRAGMA busy_timeout = {milliseconds}", ()))
    try:
        yield
    finally:
        db.connection.execute(f"PRAGMA busy_timeout = {usual}")


def evict(db: sql.Connection, holder: int) -> None:
    """End any open transaction in which a lost attempt has written or entered `guard()`."""
    if db.vendor == "postgresql":
        text = """
            SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND classid::bigint = %s AND objid::bigint = %s AND objsubid = 1
              AND usename = current_user AND datname = current_database() AND pid <> pg_backend_pid()"""
        sql.run(db, (text, divmod(holder, 2**32)))
