"""The only allocator of sequence numbers."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, cast
from uuid import UUID

from taskevents import publisher
from taskevents.aside import logged
from taskevents.clock import as_datetime, as_iso
from taskevents.exceptions import InvalidPayload
from taskevents.log import sql
from taskevents.log.cursors import MARK_LENGTH
from taskevents.models import ENDINGS, Event, Task
from taskevents.payloads import MAX_EVENT_BYTES, digest, encode
from taskevents.signals import log_changed

EVENT_COLUMNS = ("task_id", "seq", "start", "kind", "type", "attempt", "body", "key", "by_id", "diagnostics")


@dataclass
class Row:
    """The columns of a task that the rules use, as the database driver gives them."""

    head: int
    mark: str
    size: int
    status: str
    cancel_requested: bool
    attempt: int
    holder_id: int | None
    reported: int
    writes: int
    due_at: float | None
    state_json: str
    ledger_json: str
    lease: float
    job: str
    queue: str
    parent_id: Any
    former_owner: str | None


ROW_COLUMNS = tuple(column.name for column in fields(Row))


@dataclass
class Ledger:
    """Private bookkeeping, stored as JSON on the task's row."""

    timers: dict[str, float] = field(default_factory=dict)  # What falls due, and when.
    failures_left: int = 1
    timeout: float | None = None
    time_left: float | None = None  # Of the timeout, while a live attempt waits.
    not_before: float = 0
    last_error: dict[str, str] | None = None
    cancel_reason: str = ""
    sends: int = 0
    on_end: bool = False
    text_from: int = 0  # The last event that set the text.
    text_rows: int = 0  # Events that have appended to it since.
    text_lengths: dict[str, int] = field(default_factory=dict)
    checkpoint: dict[str, Any] = field(default_factory=dict)  # The output that a later attempt keeps.
    awaited: list[str] = field(default_factory=list)  # Prompts and maps, any of which ends the wait.
    maps: dict[str, list[int]] = field(default_factory=dict)  # Unfinished ones: [ended, total].


def text_length(text: str) -> int:
    """In UTF-16 units, which don't change when two halves of a surrogate pair are joined."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


@lru_cache(maxsize=1)
def _timestamp(milliseconds: int) -> str:
    return as_iso(milliseconds / 1000)


class Log:
    """A task that this transaction has locked, or is creating.

    Why the numbers are gapless: the next one is `head + 1`, read under the row's lock, and the new head is
    written in the same transaction as the events. So they commit together or vanish together, and nobody
    can read the head for a later number until then.
    """

    def __init__(self, db: sql.Connection, task_id: UUID, row: Row, now: float) -> None:
        self.db = db
        self.id = task_id
        self.row = row
        self.now = now
        self.before = dict(vars(row))
        self.columns: dict[str, Any] = {}  # Changes to columns that are not in Row.
        self.statements: list[sql.Statement] = []
        self.events: list[tuple[Any, ...]] = []
        self.duties: set[str] = set()  # For the receivers of `log_changed`.
        self._nonce = os.urandom(8).hex()
        self._db_id = sql.to_db(db, task_id)

    @cached_property
    def state(self) -> dict[str, Any]:
        """Everything but the text. Change it only by appending."""
        return cast("dict[str, Any]", json.loads(self.row.state_json))

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(**json.loads(self.row.ledger_json))

    @property
    def ended(self) -> bool:
        return self.row.status in ENDINGS

    def has_uncounted_children(self) -> bool:
        return Task.objects.using(self.db.alias).filter(uncounted_by=self.id).exists()

    def append(
        self,
        kind: str,
        type: str,
        data: Any = None,
        *,
        set: dict[str, Any] | None = None,
        append: dict[str, str] | None = None,
        id: str | None = None,
        at: float | None = None,
        by: Any = None,
        diagnostics: str | None = None,
    ) -> None:
        """Number an event and apply it. Its values have been through `payloads.clean`."""
        row = self.row
        seq, mark = row.head + 1, self._nonce[:MARK_LENGTH]
        attempt = set.get("attempt", row.attempt) if set else row.attempt
        event_id = f'"{self._nonce}.{seq}"' if id is None else encode(id)
        body = (
            f'{{"seq":{seq},"cursor":"{seq}-{mark}","id":{event_id},"type":{encode(type)},'
            f'"attempt":{attempt},"at":"{_timestamp(int((at or time.time()) * 1000))}"'
        )
        if data is not None:
            body += f',"data":{encode(data)}'
        if set:
            body += f',"set":{encode(set)}'
        if append:
            body += f',"append":{encode(append)}'
        body += "}"
        if len(body) > MAX_EVENT_BYTES:
            raise InvalidPayload(f"The {type} event would take {len(body):,} bytes; the limit is 256 KiB.")
        key = None if id is None else digest(id)
        by_id = None if by is None else Event.by.field.get_db_prep_save(by, self.db)
        self.events.append((self._db_id, seq, row.size, kind, type, attempt, body, key, by_id, diagnostics))
        row.head, row.mark, row.size = seq, mark, row.size + len(body)
        if set:
            self._set(set)
        if append:
            self.ledger.text_rows += 1
            lengths = self.ledger.text_lengths
            for stream, text in append.items():
                lengths[stream] = lengths.get(stream, 0) + text_length(text)

    def _set(self, values: dict[str, Any]) -> None:
        self.state.update(values)
        if self.state.pop("text", None) is not None:
            self.ledger.text_from, self.ledger.text_rows, self.ledger.text_lengths = self.row.head, 0, {}
        for mirrored in values.keys() & {"status", "attempt", "cancel_requested"}:
            setattr(self.row, mirrored, values[mirrored])

    def stamp(self, column: str) -> None:
        self.columns[column] = self.db.ops.adapt_datetimefield_value(as_datetime(self.now))

    def after_commit(self, work: Callable[[], object]) -> None:
        def hook() -> None:
            with logged("following up a commit"):
                work()

        self.db.on_commit(hook)

    def pack(self) -> None:
        """Put the parsed state and ledger back in the row."""
        if "state" in self.__dict__:
            self.row.state_json = encode(self.state)
        if "ledger" in self.__dict__:
            self.row.ledger_json = encode(vars(self.ledger))
            self.row.due_at = min(self.ledger.timers.values(), default=None)

    def changes(self) -> dict[str, Any]:
        self.pack()
        row, before = self.row, self.before
        changes = {name: value for name, value in vars(row).items() if value != before[name]} | self.columns
        if "status" in changes and row.parent_id:
            changes["uncounted_by"] = row.parent_id
        return changes

    def save(self) -> None:
        save_together(self.db, [self])

    def follow_up(self, changes: dict[str, Any]) -> None:
        if self.events:
            self.after_commit(lambda: publisher.ring(self.id, self.row.head))
        if (
            self.duties
            or self.row.former_owner
            or changes.keys() & {"status", "holder_id", "cancel_requested"}
        ):
            log_changed.send(Task, log=self)


def inserts(db: sql.Connection, logs: Collection[Log]) -> list[sql.Statement]:
    events = [event for log in logs for event in log.events]
    return [each for log in logs for each in log.statements] + sql.inserts(db, Event, EVENT_COLUMNS, events)


def save_together(db: sql.Connection, logs: Collection[Log]) -> None:
    changes = {log.id: values for log in logs if (values := log.changes())}
    sql.run_together(db, inserts(db, logs) + sql.update_tasks(db, changes))
    for log in logs:
        log.follow_up(changes.get(log.id, {}))
