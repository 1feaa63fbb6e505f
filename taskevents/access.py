"""Who may see and do what. Every transport and the template tags ask here."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, TypeVar, cast
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.module_loading import import_string

from taskevents import payloads, tokens
from taskevents.conf import options
from taskevents.exceptions import CallError, NotFound
from taskevents.log.locking import missing
from taskevents.models import ACTIVE, ENDINGS, Assignee, Prompt, Task, database, is_signed_in

TOKEN_EXPIRED = "The token has expired, or was revoked."
PROMPT_CLOSED = "You were asked about this task, and that prompt is closed."

Tasks = TypeVar("Tasks", bound=QuerySet[Task])


class TokenExpired(CallError):
    """The token has expired, or was revoked."""


class PromptClosed(NotFound):
    """The user could see the task while they were asked. `prompts` says how their prompts ended."""

    def __init__(self, message: str, prompts: list[dict[str, Any]]) -> None:
        super().__init__(message)
        self.prompts = prompts


def has_permission(user: Any, codename: str) -> bool:
    return is_signed_in(user) and hasattr(user, "has_perm") and user.has_perm(f"taskevents.{codename}")


class Policy:
    """Subclass this, and name the subclass in TASKEVENTS["POLICY"]. `user` may be anonymous or None."""

    def visible(self, user: Any, tasks: Tasks) -> Tasks:
        if not is_signed_in(user):
            return tasks.none()
        if has_permission(user, "view_task"):
            return tasks
        asked = Assignee.objects.matching(user).filter(task=OuterRef("pk"), prompt__status="open")
        return tasks.filter(Q(owner=user.pk) | Q(Exists(asked), status__in=ACTIVE))

    def may_cancel(self, user: Any, task: Task) -> bool:
        """Asked only about a task that the user can see, as is `may_answer`."""
        return is_signed_in(user) and (task.owner_id == user.pk or has_permission(user, "change_task"))

    def may_answer(self, user: Any, prompt: Prompt) -> bool:
        return Assignee.objects.using(database()).matching(user).filter(prompt=prompt.pk).exists()


def policy() -> Policy:
    return cast("Policy", import_string(options().POLICY)())


def admitted(wanted: Mapping[Any, Collection[UUID]]) -> dict[Any, set[UUID]]:
    """For each user, those of the wanted tasks that they can see."""
    rules, tasks = policy(), Task.objects.using(database())
    owners = {}
    if type(rules).visible is Policy.visible:  # Owners, the usual case, then cost one query between them.
        owners = dict(tasks.filter(pk__in=set().union(*wanted.values())).values_list("pk", "owner"))
    granted = {}
    for user, task_ids in wanted.items():
        granted[user] = {pk for pk in task_ids if is_signed_in(user) and owners.get(pk) == user.pk}
        if rest := set(task_ids) - granted[user]:
            granted[user].update(rules.visible(user, tasks.filter(pk__in=rest)).values_list("pk", flat=True))
    return granted


def find_assigned_tasks(requested: Mapping[Any, Collection[UUID]]) -> dict[Any, set[UUID]]:
    """For each user, those of the requested tasks that have ever asked them, or any permission's holders."""
    assignees = Assignee.objects.using(database()).filter(task__in=set().union(*requested.values()))
    rows: set[tuple[UUID, Any]] = set(assignees.values_list("task", "user").distinct())
    return {
        user: {pk for pk in task_ids if (pk, user.pk) in rows or (pk, None) in rows}
        for user, task_ids in requested.items()
    }


def get_closed_prompts(user: Any, task_ids: Collection[UUID]) -> dict[UUID, list[dict[str, Any]]]:
    """How the user's own prompts ended, in tasks that they can't see.

    A permission does not count, as the user may have gained it since. Nor does an assignment under a site's
    own `visible`, which may never have shown them the task.
    """
    if not task_ids or not is_signed_in(user):
        return {}
    own = Q(answered_by=user.pk)
    if type(policy()).visible is Policy.visible:
        own |= Q(Exists(Assignee.objects.filter(prompt=OuterRef("pk"), user=user.pk)))
    prompts = Prompt.objects.using(database()).filter(own, task__in=task_ids)
    closed = defaultdict(list)
    for prompt in prompts.exclude(status="open", task__status__in=ACTIVE).order_by("asked_at"):
        ended_with_task = prompt.status == "open"
        closed[prompt.task_id].append(
            {
                "id": str(prompt.id),
                "name": prompt.name,
                "status": "closed" if ended_with_task else prompt.status,
                "value": None if ended_with_task else json.loads(prompt.value_json),
                "by_me": prompt.answered_by_id == user.pk,
            }
        )
    return dict(closed)


def describe_refusal(
    task_id: UUID, code: str, closed_prompts: list[dict[str, Any]] | None = None
) -> dict[str, Any]:
    """The members of an error frame, for a viewer whose token gave `code` and who has no other right."""
    if code == "token_expired":
        return {"code": code, "detail": TOKEN_EXPIRED}
    if closed_prompts:
        return {"code": "prompt_closed", "detail": PROMPT_CLOSED, "prompts": closed_prompts}
    return {"code": code, "detail": str(missing(task_id))}


def admit(user: Any, task: Any, token: Any = None) -> UUID:
    """The task's id if the user or the token may see it. Otherwise `NotFound`, as if it did not exist."""
    task_id = payloads.task_id(task)
    code = tokens.check_tokens({task_id: token})[task_id]
    if code is None or task_id in admitted({user: [task_id]})[user]:
        return task_id
    if code == "token_expired":
        raise TokenExpired(TOKEN_EXPIRED)
    if closed_prompts := get_closed_prompts(user, [task_id]).get(task_id):
        raise PromptClosed(PROMPT_CLOSED, closed_prompts)
    raise missing(task_id)


def find(user: Any, task: Any, token: Any = None) -> Task:
    task_id = admit(user, task, token)
    if found := Task.objects.using(database()).filter(pk=task_id).first():
        return found
    raise missing(task_id)


def rights(user: Any, task: Task) -> dict[str, Any]:
    """What the user may do now. A token gives no rights."""
    rules = policy()
    if task.status in ENDINGS or not admitted({user: [task.id]})[user]:
        return {"cancel": False, "answer": []}
    opened = Prompt.objects.using(database()).filter(pk__in=list(task.state["prompts"]))
    answerable = [str(prompt.id) for prompt in opened if rules.may_answer(user, prompt)]
    return {"cancel": rules.may_cancel(user, task), "answer": answerable}
