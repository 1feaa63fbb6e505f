"""Statements that are compiled once. On the hot paths, building a query costs more than running it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from itertools import chain
from types import NoneType
from typing import Any
from uuid import UUID

from django.db import connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BooleanField, Func, Model, QuerySet

from taskevents import clock
from taskevents.models import Task, database

Connection = BaseDatabaseWrapper
Query = Callable[..., QuerySet[Any, Any]]
Rows = Sequence[Sequence[Any]]
Statement = tuple[str, Sequence[Any]]
Value = UUID | int | str | None

_ROWS_PER_INSERT = 500
_IDS_PER_SELECT = 512
_to_json = json.JSONEncoder(
    separators=(",", ":"), default=str, ensure_ascii=False, check_circular=False
).encode


def connection() -> Connection:
    return connections[database()]


def is_in_test_case(db: Connection) -> bool:
    return any(_is_test_block(block) for block in db.atomic_blocks)


def is_in_transaction(db: Connection) -> bool:
    """As for `atomic(durable=True)`, the transaction of a `TestCase` does not count."""
    return not all(map(_is_test_block, db.atomic_blocks)) if db.in_atomic_block else not db.get_autocommit()


def _is_test_block(block: Any) -> bool:
    return bool(block._from_testcase)


def to_db(db: Connection, task: UUID | None) -> Any:
    return task if task is None or db.features.has_native_uuid_field else task.hex


def from_db(task: Any) -> UUID:
    return task if isinstance(task, UUID) else UUID(task)


def run(db: Connection, statement: Statement) -> int:
    with db.cursor() as cursor:
        cursor.execute(*statement)
        return int(cursor.rowcount)


def fetch(db: Connection, statement: Statement) -> Sequence[tuple[Any, ...]]:
    with db.cursor() as cursor:
        cursor.execute(*statement)
        rows: Sequence[tuple[Any, ...]] = cursor.fetchall()
    return rows


def select(db: Connection, build: Query, *values: Value) -> Sequence[Any]:
    return fetch(db, statement(db, build, *values))


def select_among(db: Connection, build: Query, task_ids: Iterable[UUID]) -> Sequence[Any]:
    """The rows of `build(tasks)`, where `tasks` is a queryset of any number of them."""
    wanted, rows = list(task_ids), list[Any]()
    if db.vendor == "postgresql" and wanted:
        return select(db, _among_array(build), array(task_id.hex for task_id in wanted))
    for start in range(0, len(wanted), _IDS_PER_SELECT):
        batch = wanted[start : start + _IDS_PER_SELECT]
        # Padded to a power of two, so that a few compiled statements serve every count.
        batch += batch[:1] * ((1 << (len(batch) - 1).bit_length()) - len(batch))
        rows += select(db, _among_list(build), *batch)
    return rows


def array(values: Iterable[object]) -> str:
    """Numbers or ids, as one parameter for PostgreSQL."""
    return f"{{{','.join(map(str, values))}}}"


@cache
def _among_array(build: Query) -> Query:
    is_in = partial(
        Func, template="%(expressions)s::uuid[])", arg_joiner=" = ANY(", output_field=BooleanField()
    )
    return lambda ids: build(Task.objects.filter(is_in("id", models.Value(ids))))


@cache
def _among_list(build: Query) -> Query:
    return lambda *ids: build(Task.objects.filter(pk__in=ids))


def statement(db: Connection, build: Query, *values: Value) -> Statement:
    """The SQL of `build(*values)`, which must pass each value to the database as it is."""
    text, fixed, slots = _compile(db.alias, build, tuple(map(type, values)), clock.offset)
    params = list(fixed)
    for slot, index in slots:
        value = values[index]
        params[slot] = to_db(db, value) if isinstance(value, UUID) else value
    return text, params


@lru_cache(maxsize=256)
def _compile(
    alias: str, build: Query, types: tuple[type, ...], _offset: float
) -> tuple[str, Sequence[Any], list[tuple[int, int]]]:
    db = connections[alias]
    stand_ins = [_stand_in(kind, n) for n, kind in enumerate(types, start=2**40)]
    query = build(*stand_ins).query
    # Django compiles a lock only inside a transaction.
    with transaction.atomic(alias) if query.select_for_update and db.get_autocommit() else nullcontext():
        text, params = query.get_compiler(alias).as_sql()
    index = {to_db(db, value) if isinstance(value, UUID) else value: n for n, value in enumerate(stand_ins)}
    return text, params, [(slot, index[param]) for slot, param in enumerate(params) if param in index]


def _stand_in(kind: type, number: int) -> Value:
    return UUID(int=number) if kind is UUID else None if kind is NoneType else kind(number)


def inserts(db: Connection, model: type[Model], columns: tuple[str, ...], rows: Rows) -> list[Statement]:
    size = min(_ROWS_PER_INSERT, (db.features.max_query_params or 10**6) // len(columns))
    insert = _insert_from_json if db.vendor == "postgresql" else _insert_values
    return [insert(db, model, columns, rows[start : start + size]) for start in range(0, len(rows), size)]


def _insert_from_json(db: Connection, model: type[Model], columns: tuple[str, ...], rows: Rows) -> Statement:
    """One parameter for all rows: psycopg takes longer to adapt a value than PostgreSQL to store it."""
    table, names = _quoted(db.alias, model, columns)
    text = f"INSERT INTO {table} ({names}) SELECT {names} FROM json_populate_recordset(NULL::{table}, %s)"
    return text, [_to_json([dict(zip(columns, row, strict=True)) for row in rows])]


def _insert_values(db: Connection, model: type[Model], columns: tuple[str, ...], rows: Rows) -> Statement:
    table, names = _quoted(db.alias, model, columns)
    values = ",".join([f"({','.join(['%s'] * len(columns))})"] * len(rows))
    return f"INSERT INTO {table} ({names}) VALUES {values}", list(chain.from_iterable(rows))


def insert_objects(db: Connection, objects: Sequence[Model]) -> list[Statement]:
    fields = objects[0]._meta.concrete_fields
    rows = [
        [field.get_db_prep_save(getattr(item, field.attname), db) for field in fields] for item in objects
    ]
    return inserts(db, type(objects[0]), tuple(field.attname for field in fields), rows)


@lru_cache(maxsize=64)
def _quoted(alias: str, model: type[Model], columns: tuple[str, ...]) -> tuple[str, str]:
    quote = connections[alias].ops.quote_name
    return quote(model._meta.db_table), ",".join(map(quote, columns))


def update_task(db: Connection, task: UUID, changes: dict[str, Any]) -> Statement:
    return _update_text(db.alias, tuple(changes)), [*changes.values(), to_db(db, task)]


def update_tasks(db: Connection, changes: dict[UUID, dict[str, Any]]) -> list[Statement]:
    if db.vendor != "postgresql" or len(changes) < 2:
        return [update_task(db, task, values) for task, values in changes.items()]
    alike = defaultdict(list)
    for task, values in changes.items():
        alike[tuple(values)].append({"id": task, **values})
    statements: list[Statement] = []
    for columns, rows in alike.items():
        table, names = _quoted(db.alias, Task, columns)
        new = ",".join(f"new.{name}" for name in names.split(","))
        source = f"json_populate_recordset(NULL::{table}, %s) new"
        text = f"UPDATE {table} SET ({names}) = ROW({new}) FROM {source} WHERE {table}.id = new.id"
        statements.append((text, [_to_json(rows)]))
    return statements


@lru_cache(maxsize=256)
def _update_text(alias: str, columns: tuple[str, ...]) -> str:
    quote = connections[alias].ops.quote_name
    assignments = ",".join(f"{quote(column)}=%s" for column in columns)
    return f"UPDATE {quote(Task._meta.db_table)} SET {assignments} WHERE id=%s"


def joined(statements: list[Statement], **named: Statement) -> Statement:
    """PostgreSQL's way to run several as one. They don't see each other's writes."""
    *first, last = statements
    parts = named | {f"w{n}": each for n, each in enumerate(first)}
    clauses = ",".join(f"{name} AS ({text})" for name, (text, _) in parts.items())
    return f"WITH {clauses} {last[0]}", [param for _, params in (*parts.values(), last) for param in params]


def run_together(db: Connection, statements: list[Statement]) -> None:
    """Run independent writes; on PostgreSQL, a few of them share one round trip."""
    together = db.vendor == "postgresql" and 1 < len(statements) <= 4
    for each in [joined(statements)] if together else statements:
        run(db, each)
