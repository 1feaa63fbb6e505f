"""A task's state at one exact seq."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from taskevents import payloads
from taskevents.log import sql
from taskevents.log.heads import is_overdue
from taskevents.log.locking import missing
from taskevents.log.settle import settle_hurriedly
from taskevents.models import ENDINGS, Event, Saved, Task

KEPT_TEXT = "text"  # The slot in which pruning leaves {"text", "incomplete"}.


@dataclass(frozen=True)
class Snapshot:
    task: UUID
    name: str
    seq: int
    cursor: str
    state: dict[str, Any]
    incomplete: bool = False  # Rows that held some of the text are missing.
    reason: str | None = None  # Why a reader that asked for events got this.

    @property
    def ended(self) -> bool:
        return self.state["status"] in ENDINGS

    def as_dict(self) -> dict[str, Any]:
        flags = {"incomplete": self.incomplete, "reason": self.reason}
        place = {"task": str(self.task), "name": self.name, "seq": self.seq, "cursor": self.cursor}
        return place | {"state": self.state} | {key: value for key, value in flags.items() if value}


def apply(state: dict[str, Any], event: dict[str, Any]) -> None:
    """Change `state` as an event says. It is all that a client needs to know."""
    state.update(event.get("set", ()))
    for stream, text in event.get("append", {}).items():
        state["text"] = state["text"] | {stream: state["text"].get(stream, "") + text}


def _row_query(task_id: UUID) -> QuerySet[Any, Any]:
    columns = ("name", "head", "mark", "state_json", "ledger_json", "pruned", is_overdue())
    return Task.objects.filter(pk=task_id).values_list(*columns)


def _text_query(task_id: UUID, after: int, through: int) -> QuerySet[Any, Any]:
    events = Event.objects.filter(task=task_id, kind="text", seq__gt=after, seq__lte=through)
    return events.order_by("seq").values_list("body")


def snapshot(task: Any) -> Snapshot:
    """The task's state now. Anything overdue is settled first."""
    return read_snapshot(payloads.task_id(task))


def read_snapshot(task_id: UUID, reason: str | None = None, *, settle: bool = True) -> Snapshot:
    db = sql.connection()
    if not (rows := sql.select(db, _row_query, task_id)):
        raise missing(task_id)
    name, head, mark, state_json, ledger_json, pruned, overdue = rows[0]
    if overdue and settle:
        settle_hurriedly(task_id)
        return read_snapshot(task_id, reason, settle=False)
    ledger = json.loads(ledger_json)
    text, incomplete = read_text(db, task_id, ledger["text_from"], head, 0 if pruned else ledger["text_rows"])
    if ledger["text_rows"] and (
        pruned or incomplete
    ):  # Pruning or deletion may have begun since the first query.
        if kept := Saved.objects.using(db.alias).filter(task=task_id, slot=KEPT_TEXT).first():
            if not pruned:
                return read_snapshot(task_id, reason, settle=False)
            text, incomplete = (json.loads(kept.value)[key] for key in ("text", "incomplete"))
        elif Task.objects.using(db.alias).filter(pk=task_id).exists():
            incomplete = True
        else:
            raise missing(task_id)
    state = json.loads(state_json) | {"text": text}
    return Snapshot(task_id, name, head, f"{head}-{mark}", state, incomplete, reason)


def read_text(
    db: sql.Connection, task_id: UUID, after: int, through: int, rows: int
) -> tuple[dict[str, str], bool]:
    """The text that some events appended, and whether fewer than `rows` of them are left."""
    bodies = sql.select(db, _text_query, task_id, after, through) if rows else ()
    parts = defaultdict(list)
    for (body,) in bodies:
        for stream, text in json.loads(body)["append"].items():
            parts[stream].append(text)
    return {stream: "".join(texts) for stream, texts in parts.items()}, len(bodies) < rows
