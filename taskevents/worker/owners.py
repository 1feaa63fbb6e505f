"""Deleting a user deletes their tasks: at once, or when a task has run the code that it still has to run."""

import json
from contextlib import suppress
from itertools import batched
from typing import Any
from uuid import UUID

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import transaction
from django.db.models.signals import post_delete

from taskevents.exceptions import NotFound
from taskevents.log import lifecycle
from taskevents.log.deletion import delete_rows, delete_tasks
from taskevents.log.locking import locked
from taskevents.models import Assignee, Task, database
from taskevents.worker.reporter import current_run
from taskevents.worker.run import Run

OWNER_DELETED = "The task's owner was deleted."
_BATCH_SIZE = 500


def _find_current_family() -> set[UUID]:
    """The tasks that share a root with the job that is running here, which may be deleting its own owner."""
    if not isinstance(run := current_run.get(), Run):
        return set()
    tasks, root_id = Task.objects.using(database()), run.id
    while parent_id := tasks.filter(pk=root_id).values_list("parent", flat=True).first():
        root_id = parent_id
    family, generation = set(), [root_id]
    while generation:
        family.update(generation)
        batches = [tasks.filter(parent__in=batch) for batch in batched(generation, _BATCH_SIZE, strict=False)]
        generation = [pk for children in batches for pk in children.values_list("pk", flat=True)]
    return family


def _delete_owned_tasks(user_id: Any) -> None:
    tasks = Task.objects.using(database())
    owned = tasks.filter(owner=user_id)
    task_ids = set(owned.values_list("pk", flat=True))
    family = task_ids & _find_current_family() if task_ids else set()
    ledgers = (
        owned.exclude(job="").exclude(ended_at__isnull=False, due_at=None).values_list("pk", "ledger_json")
    )
    with_hook = {pk for pk, ledger_json in ledgers if json.loads(ledger_json)["on_end"]} - family
    delete_tasks(task_ids - family - with_hook, descendants=False)
    for batch in batched(
        with_hook, _BATCH_SIZE, strict=False
    ):  # The cancel must not reach other users' tasks.
        tasks.filter(parent__in=batch).exclude(owner=user_id).update(parent=None, uncounted_by=None)
    owned.update(owner=None, former_owner=str(user_id), active_key=None)
    for task_id in with_hook:
        with suppress(NotFound), locked(task_id) as log:
            lifecycle.cancel(log, None, OWNER_DELETED, force=True)
    delete_rows(Assignee.objects.filter(user=user_id))


def _handle_user_deletion(instance: Any, using: str, **_: Any) -> None:
    user_id = instance.pk
    if using == database():
        _delete_owned_tasks(user_id)
    else:
        transaction.on_commit(lambda: _delete_owned_tasks(user_id), using)


for _model in apps.get_models():
    if _model._meta.concrete_model is get_user_model()._meta.concrete_model:
        post_delete.connect(_handle_user_deletion, sender=_model)
