"""Deleting a task takes everything that belongs to it, without loading any of it."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.signals import pre_delete
from django.dispatch import receiver

from taskevents import publisher
from taskevents.exceptions import NotFound
from taskevents.log import children, sql
from taskevents.log.append import Log
from taskevents.log.locking import for_update, locked, writing
from taskevents.models import ENDINGS, Assignee, Attempt, Event, Incident, Prompt, Saved, Task, database
from taskevents.signals import log_changed

_BATCH = 500


def delete_rows(rows: QuerySet[Any]) -> int:
    """One DELETE. Django's own loads every row first if the site listens to deletions of any model."""
    return rows._raw_delete(database())


def delete_tasks(task_ids: Collection[UUID], *, descendants: bool = True) -> int:
    """Delete tasks, and return their number. Without `descendants`, their children become top-level."""
    db, deleted, doomed = sql.connection(), 0, list(task_ids)
    tasks = Task.objects.using(db.alias)
    while doomed:
        batch, doomed = doomed[-_BATCH:], doomed[:-_BATCH]
        with writing(db):
            # Locked first, so that no append can leave an event behind.
            rows = for_update(tasks.filter(pk__in=batch).order_by("pk"), wait=True)
            found = list(rows.values_list("parent", "counted_as", "batch"))
            deleted += delete_rows(tasks.filter(pk__in=batch))
            for model in (Event, Attempt, Saved, Assignee, Prompt, Incident):
                delete_rows(model._default_manager.filter(task__in=batch))
            tasks.filter(retry_of__in=batch).update(retry_of=None)
            if descendants:
                doomed += tasks.filter(parent__in=batch).values_list("pk", flat=True)
            else:
                tasks.filter(parent__in=batch).update(parent=None, uncounted_by=None)
            _tell_others(batch, found)
    return deleted


def _tell_others(task_ids: list[UUID], rows: list[tuple[UUID | None, str, str]]) -> None:
    def tell() -> None:
        for task_id in task_ids:
            publisher.ring(task_id, 0)
        # A parent would wait for ever for a child that is gone.
        parents = Task.objects.using(database()).filter(pk__in={row[0] for row in rows if row[0]}).active()
        for parent_id in parents.values_list("pk", flat=True):
            with suppress(NotFound), locked(parent_id) as log:
                children.count(
                    log, [("", counted, batch) for parent, counted, batch in rows if parent == parent_id]
                )

    transaction.on_commit(tell, database())


@receiver(pre_delete, sender=Task)
def _delete_task(instance: Task, **_: Any) -> None:
    delete_tasks([instance.id])


def delete_orphaned_tasks() -> None:
    """Delete the tasks of deleted users that have ended, have run `on_end`, and have no active parent."""
    tasks = Task.objects.using(database())
    orphans = tasks.filter(former_owner__isnull=False, status__in=ENDINGS, due_at=None)
    unread = orphans.filter(~Exists(tasks.filter(pk=OuterRef("parent")).active()))
    delete_tasks(list(unread.values_list("pk", flat=True)), descendants=False)


@receiver(log_changed)
def _schedule_orphan_deletion(log: Log, **_: Any) -> None:
    if "parent_ended" in log.duties or (log.row.former_owner and log.ended and log.row.due_at is None):
        log.after_commit(delete_orphaned_tasks)
