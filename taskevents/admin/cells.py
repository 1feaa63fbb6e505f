"""A task as a row of a table: in the list, on an object's page, and again whenever it changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from taskevents import fragments
from taskevents.admin import marks, pages, words
from taskevents.log import audit, health
from taskevents.log.heads import heads
from taskevents.log.settle import settle_hurriedly
from taskevents.models import ACTIVE, Incident, Task, database

CHECKED_AT_ONCE = 5000  # Counting a longer log's rows would hold up the page.


@dataclass
class Cells:
    task: Task
    owner: str
    silent: bool
    incidents: set[str]

    @cached_property
    def card(self) -> dict[str, Any]:
        return fragments.card({"name": self.task.name, "state": self.task.state})

    @property
    def status(self) -> SafeString:
        tone, label = self.task.status, self.card["status_label"]
        if self.silent:
            tone, label = "silent", _("Worker silent")
        return status_cell(self.task.id, tone, label, pages.watch(self.task))

    @property
    def progress(self) -> SafeString:
        card, bar = self.card, SafeString()
        if card["percent"] and self.task.status != "completed":
            bar = format_html(
                '<progress data-tone="{}" value="{}" aria-label="{}"></progress> <b>{}</b> ',
                *(self.task.status, card["bar"], _("Progress"), card["percent"]),
            )
        note = card["error"] or next((prompt["question"] for prompt in card["prompts"]), "")
        if not note and self.task.status in ACTIVE:
            note = card["message"]
        shown = format_html("{}<span>{}</span> {}", bar, words.text(note or card["amount"], 90), self._tags())
        return self._live("progress", shown)

    @property
    def queue_wait(self) -> str:
        task = self.task
        until = task.started_at or task.ended_at
        return words.duration((until.timestamp() if until else health.now()) - task.created_at.timestamp())

    @property
    def run_time(self) -> str:
        if not (started := self.task.started_at):
            return ""
        until = self.task.ended_at
        return words.duration((until.timestamp() if until else health.now()) - started.timestamp())

    @property
    def time(self) -> SafeString:
        return self._live("time", self.run_time)

    def _tags(self) -> SafeString:
        kinds = dict.fromkeys(mark for kind, mark in marks.OF_INCIDENT.items() if kind in self.incidents)
        tags = ((kind, marks.LABELS[kind]) for kind in [*kinds, *["pruned"] * self.task.pruned])
        return format_html_join(" ", '<b class="te-tag" data-mark="{}">{}</b>', tags)

    def _live(self, part: str, content: str) -> SafeString:
        return format_html(
            '<span id="te-{0}-{1}" class="te-{0}" data-live>{2}</span>', part, self.task.id, content
        )


def status_cell(task_id: UUID, tone: str, label: str, watch: str = "") -> SafeString:
    html = '<span id="te-status-{}" class="te-status" data-tone="{}" data-live data-watch="{}">{}</span>'
    return format_html(html, task_id, tone, watch, label)


def settled(tasks: QuerySet[Task]) -> list[Task]:
    """Nobody is shown "running" for a task whose worker died or whose deadline passed."""
    rows = list(tasks)
    unfinished = heads(task.id for task in rows if task.status in ACTIVE)
    if not (overdue := [task_id for task_id, head in unfinished.items() if head.overdue]):
        return rows
    for task_id in overdue:
        settle_hurriedly(task_id)
    fresh = Task.objects.using(database()).in_bulk(overdue)
    return [fresh.get(task.id, task) for task in rows]


def of(tasks: Iterable[Task]) -> dict[UUID, Cells]:
    by_id = {task.id: task for task in tasks}
    audit.find_gaps([task.id for task in by_id.values() if task.head <= CHECKED_AT_ONCE])
    incidents = defaultdict(set)
    for task_id, kind in (
        Incident.objects.using(database()).filter(task__in=by_id).values_list("task", "kind")
    ):
        incidents[task_id].add(kind)
    silent = set(
        Task.objects.using(database()).filter(health.silent(), pk__in=by_id).values_list("pk", flat=True)
    )
    owners = pages.user_names(task.owner_id for task in by_id.values())
    return {
        pk: Cells(task, owners.get(task.owner_id, ""), pk in silent, incidents[pk])
        for pk, task in by_id.items()
    }
