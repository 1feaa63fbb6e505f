"""Checking stored logs against the guarantees. What is found is kept as incidents, which the admin shows."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from django.db import IntegrityError
from django.db.models import Count, Exists, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce

from taskevents.clock import as_datetime
from taskevents.log import sql
from taskevents.log.deletion import delete_rows
from taskevents.log.incidents import MAX_ROWS
from taskevents.log.locking import Locked, writing
from taskevents.log.pages import PAGE_BYTES
from taskevents.models import ENDINGS, Event, Incident, Task, database

FAULTS = ("missing", "faulty")
_TASKS_PER_BATCH = 500
_EVENTS_PER_PAGE = 5000
_ENDING_TYPES = {f"task.{status}" for status in ENDINGS}
_COLUMNS = ("pk", "head", "size", "status", "state_json", "pruned")


class Fault(NamedTuple):
    kind: str
    seq: int
    rows: int = 1
    detail: str = ""

    def __str__(self) -> str:
        if self.kind == "faulty":
            return self.detail
        if self.rows == 1:
            return f"Event {self.seq} is missing."
        return f"Events {self.seq} to {self.seq + self.rows - 1} are missing."


def stored(task_id: UUID, *columns: str) -> Iterator[list[tuple[Any, ...]]]:
    """(seq, *columns) of every row that there is, in pages that are bounded in rows and in bytes."""
    events, after = Event.objects.using(database()).filter(task=task_id).order_by("seq"), 0
    while first := events.filter(seq__gt=after).values_list("seq", "start").first():
        near = events.filter(seq__range=(first[0], first[0] + _EVENTS_PER_PAGE - 1))
        page = list(near.filter(start__lt=first[1] + PAGE_BYTES).values_list("seq", *columns))
        after = page[-1][0] if page else first[0]
        yield page


def audit(tasks: QuerySet[Task]) -> Iterator[dict[UUID, list[Fault]]]:
    """Check the tasks, and yield the faults of each, a batch at a time. It takes no lock on any task."""
    rows = tasks.using(database()).order_by("pk").values_list(*_COLUMNS, named=True)
    batch = list(rows[:_TASKS_PER_BATCH])
    while batch:
        sound = _sound(batch)
        found = {task.pk: [] if task.pk in sound else _examine_alone(task.pk) for task in batch}
        _record(found, FAULTS, wait=True)
        yield found
        batch = list(rows.filter(pk__gt=batch[-1].pk)[:_TASKS_PER_BATCH])


def _sound(batch: list[Any]) -> set[UUID]:
    """The tasks that pass a first look, in which all short logs share one query."""
    short = {task.pk: task for task in batch if not task.pruned and task.size * len(batch) < 4 * PAGE_BYTES}
    events = Event.objects.using(database()).filter(task__in=short).order_by("task_id", "seq")
    logs = defaultdict(list)
    for task_id, *event in events.values_list("task", "seq", "body"):
        logs[task_id].append(event)
    pruned = {task.pk for task in batch if task.pruned}
    return pruned | {pk for pk, task in short.items() if not _examine(task, logs[pk])}


def _examine_alone(task_id: UUID) -> list[Fault]:
    row = Task.objects.using(database()).filter(pk=task_id, pruned=False)
    if not (task := row.values_list(*_COLUMNS, named=True).first()):
        return []
    faults = _examine(task, (event for page in stored(task_id, "body") for event in page))
    if not faults or not (fresh := row.values_list("head").first()):  # It was pruned or deleted meanwhile.
        return []
    # Events that were appended meanwhile are not beyond the head.
    return [fault for fault in faults if not task.head < fault.seq <= fresh[0]]


def _examine(task: Any, events: Iterable[Any]) -> list[Fault]:
    faults: list[Fault] = []
    state: dict[str, Any] = {}
    last = ending = 0

    def faulty(seq: int, detail: str) -> None:
        if len(faults) < MAX_ROWS:
            faults.append(Fault("faulty", seq, detail=detail))

    gaps = []
    for seq, body in events:
        if ending:
            faulty(seq, f"Event {seq} comes after the ending, which is event {ending}.")
        elif seq > task.head:
            faulty(seq, f"Event {seq} is beyond the task's head, which is {task.head}.")
        if seq > task.head:
            continue
        if seq > last + 1:
            gaps.append(Fault("missing", last + 1, seq - last - 1))
        last = seq
        try:
            event = json.loads(body)
            state.update(event.get("set", ()))
            if event["type"] in _ENDING_TYPES:
                ending = ending or seq
            if event["seq"] != seq:
                raise ValueError
        except ValueError, TypeError, KeyError, AttributeError:
            if not faults or faults[-1].seq != seq:
                faulty(seq, f"Event {seq} is damaged: its row does not hold that event's JSON.")
    if last < task.head:
        gaps.append(Fault("missing", last + 1, task.head - last))
    if not gaps and not faults and (differing := _differences(task, state)):
        faulty(task.head, f"The stored state differs from what the events give, in: {', '.join(differing)}.")
    return gaps + faults


def _differences(task: Any, replayed: dict[str, Any]) -> list[str]:
    try:
        state = dict(json.loads(task.state_json))
    except ValueError, TypeError:
        state = {}
    keys = {key for key in state.keys() | replayed.keys() if state.get(key, ...) != replayed.get(key, ...)}
    return sorted(keys - {"text"} | ({"status"} if task.status != replayed.get("status") else set()))


def find_gaps(task_ids: Collection[UUID]) -> dict[UUID, list[Fault]]:
    """The missing ranges of each task, from the index alone. They are recorded if that needs no wait."""
    rows = Event.objects.filter(task=OuterRef("pk"), seq__lte=OuterRef("head"))
    counted = Coalesce(Subquery(rows.values("task").annotate(n=Count("*")).values("n")), 0)
    # One statement reads the head and counts the rows, so an append or a prune can't come between them.
    short = Task.objects.using(database()).filter(pk__in=task_ids, pruned=False, head__gt=counted)
    found: dict[UUID, list[Fault]] = {task_id: [] for task_id in task_ids}
    for task_id, head in short.values_list("pk", "head"):
        if (gaps := _ranges(task_id, head)) and short.filter(pk=task_id).exists():
            found[task_id] = gaps
    with suppress(Locked):
        _record(found, ["missing"], wait=False)
    return found


def _ranges(task_id: UUID, head: int) -> list[Fault]:
    events = Event.objects.using(database()).filter(task=task_id, seq__lte=head).order_by("seq")

    def without_neighbour(step: int) -> list[int]:
        neighbour = Event.objects.filter(task=task_id, seq=OuterRef("seq") + step)
        return list(events.filter(~Exists(neighbour)).values_list("seq", flat=True)[: MAX_ROWS + 1])

    # A gap lies between the end of one unbroken stretch and the start of the next.
    starts, ends = without_neighbour(-1), without_neighbour(1)
    bounds = zip([0, *ends], starts if len(starts) > MAX_ROWS else [*starts, head + 1], strict=False)
    return [Fault("missing", end + 1, start - end - 1) for end, start in bounds if start > end + 1][:MAX_ROWS]


def recorded(task_ids: Collection[UUID], kinds: Collection[str]) -> dict[UUID, list[Fault]]:
    rows = Incident.objects.using(database()).filter(task__in=task_ids, kind__in=kinds).order_by("seq")
    faults = defaultdict(list)
    for task_id, kind, seq, count, detail in rows.values_list("task", "kind", "seq", "count", "detail"):
        faults[task_id].append(Fault(kind, seq, count, detail))
    return faults


def _record(found: Mapping[UUID, list[Fault]], kinds: Collection[str], *, wait: bool) -> None:
    known, now = recorded(found.keys(), kinds), as_datetime(time.time())
    for task_id, faults in found.items():
        kept = [fault for kind in kinds for fault in [f for f in faults if f.kind == kind][:MAX_ROWS]]
        if set(kept) == set(known[task_id]):
            continue
        # The IntegrityError is from another reader, who has just recorded the same.
        with suppress(IntegrityError), writing(sql.connection(), wait=wait):
            delete_rows(Incident.objects.filter(task=task_id, kind__in=kinds))
            Incident.objects.using(database()).bulk_create(
                Incident(task_id=task_id, kind=kind, seq=seq, count=rows, detail=detail, last_at=now)
                for kind, seq, rows, detail in kept
            )
