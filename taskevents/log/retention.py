"""Dropping the events of old tasks, or the tasks themselves. Each batch is a short transaction."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet

from taskevents import payloads
from taskevents.log import sql
from taskevents.log.deletion import delete_rows, delete_tasks
from taskevents.log.locking import for_update, writing
from taskevents.log.snapshots import KEPT_TEXT, read_text
from taskevents.models import ENDINGS, Event, Incident, Saved, Task, database

TASKS_PER_BATCH = 500
EVENTS_PER_BATCH = 20_000

Heads = dict[UUID, int]


class Tally(NamedTuple):
    examined: int  # Of the candidates.
    tasks: int
    events: int


def _old(before: datetime) -> Q:
    # A task with a timer has yet to run its `on_end`, or to cancel its children.
    return Q(status__in=ENDINGS, ended_at__lt=before, due_at__isnull=True)


def candidates(before: datetime, *, whole: bool) -> QuerySet[Task]:
    """For `whole`, the tops of families. Otherwise tasks with events, as an interrupted prune leaves some."""
    old = Task.objects.using(database()).filter(_old(before))
    if whole:
        return old.filter(~Exists(Task.objects.filter(pk=OuterRef("parent"))))
    return old.filter(Q(pruned=False) | Exists(Event.objects.filter(task=OuterRef("pk"))))


def prune(before: datetime, *, whole: bool = False, dry_run: bool = False) -> Iterator[Tally]:
    """Prune what ended before a moment, and yield what each batch did."""
    rows = candidates(before, whole=whole).order_by("ended_at", "pk").values_list("pk", "head", "ended_at")
    batch = list(rows[:TASKS_PER_BATCH])
    while batch:
        heads = {pk: head for pk, head, _ in batch}
        if whole:
            heads = _old_families(heads, before)
        events = 0
        for group in _groups(heads):
            if dry_run or (whole and sum(group.values()) <= EVENTS_PER_BATCH):
                events += Event.objects.using(database()).filter(task__in=group).count()
            else:
                events += _drop_events(group)
            if whole and not dry_run:
                delete_tasks(group)
        yield Tally(len(batch), len(heads), events)
        pk, _, ended_at = batch[-1]
        batch = list(
            rows.filter(Q(ended_at__gt=ended_at) | Q(pk__gt=pk), ended_at__gte=ended_at)[:TASKS_PER_BATCH]
        )


def _old_families(tops: Heads, before: datetime) -> Heads:
    """The members, children first, of those families in which every task is old enough."""
    tasks = Task.objects.using(database())
    heads, top_of, spared = dict(tops), {pk: pk for pk in tops}, set()
    unvisited = list(tops)
    while unvisited:
        parents, unvisited = unvisited[:TASKS_PER_BATCH], unvisited[TASKS_PER_BATCH:]
        children = tasks.filter(parent__in=parents)
        for pk, parent, head in children.filter(_old(before)).values_list("pk", "parent", "head"):
            heads[pk], top_of[pk] = head, top_of[parent]
            unvisited.append(pk)
        for pk, parent in children.values_list("pk", "parent"):
            if pk not in heads:
                spared.add(top_of[parent])
    return {pk: head for pk, head in reversed(heads.items()) if top_of[pk] not in spared}


def _groups(heads: Heads) -> Iterator[Heads]:
    """As many tasks at a time as make one batch of events. A longer task is alone."""
    group: Heads = {}
    events = 0
    for pk, head in heads.items():
        if group and (events + head > EVENTS_PER_BATCH or len(group) == TASKS_PER_BATCH):
            yield group
            group, events = {}, 0
        group[pk], events = head, events + head
    if group:
        yield group


def _drop_events(group: Heads) -> int:
    db, dropped = sql.connection(), 0
    tasks = Task.objects.using(db.alias).filter(pk__in=group, pruned=False)
    # The mark and the final text commit before any event goes, so a reader never takes this for a gap.
    with writing(db):
        rows = for_update(tasks.order_by("pk"), wait=True).values_list("pk", "head", "ledger_json")
        texts = [_final_text(db, pk, head, json.loads(ledger)) for pk, head, ledger in rows]
        Saved.objects.using(db.alias).bulk_create(filter(None, texts), batch_size=50)
        tasks.update(pruned=True)
        delete_rows(Incident.objects.filter(task__in=group))
    events = Event.objects.filter(task__in=group)
    for through in range(EVENTS_PER_BATCH, max(group.values()), EVENTS_PER_BATCH):
        with writing(db):
            dropped += delete_rows(events.filter(seq__range=(through - EVENTS_PER_BATCH, through)))
    with writing(db):
        return dropped + delete_rows(events)


def _final_text(db: sql.Connection, task_id: UUID, head: int, ledger: dict[str, Any]) -> Saved | None:
    if not ledger["text_rows"]:
        return None
    text, incomplete = read_text(db, task_id, ledger["text_from"], head, ledger["text_rows"])
    value = payloads.encode({"text": text, "incomplete": incomplete})
    return Saved(task_id=task_id, slot=KEPT_TEXT, value=value)
