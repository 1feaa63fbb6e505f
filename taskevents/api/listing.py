"""The list of the caller's tasks."""

from __future__ import annotations

from typing import Any

from django.http import HttpResponse
from django.urls import reverse
from rest_framework.request import Request

from taskevents import payloads
from taskevents.api.base import Endpoint, respond, whole_number
from taskevents.clock import as_datetime, as_iso
from taskevents.exceptions import InvalidPayload, NotFound
from taskevents.log.heads import heads
from taskevents.log.settle import settle_hurriedly
from taskevents.models import ACTIVE, Status, Task, TaskQuerySet, database

DEFAULT_TASKS, MAX_TASKS = 50, 200
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class ListView(Endpoint):
    def get(self, request: Request) -> HttpResponse:
        user = self.signed_in_user()
        given = {name: value.strip() for name, value in request.query_params.dict().items() if value.strip()}
        limit = whole_number(request, "limit", DEFAULT_TASKS, MAX_TASKS)
        try:
            tasks = _filtered(Task.objects.using(database()).visible_to(user), given, user)
        except NotFound as error:
            raise InvalidPayload(str(error)) from None
        newest = tasks.order_by("-created_at", "-pk")[: limit + 1]
        page = list(newest)
        if overdue := [task_id for task_id, head in heads(task.id for task in page).items() if head.overdue]:
            for task_id in overdue:
                settle_hurriedly(task_id)
            page = list(newest.all())
        following = None
        if len(page) > limit:
            query = request.query_params.copy()
            query["before"] = f"{page[limit - 1].created_at.timestamp():.6f}_{page[limit - 1].id}"
            # Under ASGI, request.path lacks a prefix that the proxy has stripped.
            following = request.build_absolute_uri(f"{reverse('taskevents:list')}?{query.urlencode()}")
        return respond({"results": [_described(task) for task in page[:limit]], "next": following})


def _described(task: Task) -> dict[str, Any]:
    return {
        "task": str(task.id),
        "name": task.name,
        "seq": task.head,
        "cursor": f"{task.head}-{task.mark}",
        "state": task.state,
        "created_at": as_iso(task.created_at.timestamp()),
        "parent": task.parent_id and str(task.parent_id),
    }


def _filtered(tasks: TaskQuerySet, given: dict[str, str], user: Any) -> TaskQuerySet:
    if statuses := _statuses(given.get("status", "")):
        tasks = tasks.filter(status__in=statuses)
    if "name" in given:
        tasks = tasks.filter(name=payloads.name(given["name"], "name"))
    if "subject" in given:
        model, colon, key = given["subject"].partition(":")
        if not colon:
            raise InvalidPayload(f"subject must look like app.model:pk, not {given['subject']!r:.60}.")
        model, key = payloads.name(model.strip().lower(), "subject"), payloads.name(key.strip(), "subject")
        tasks = tasks.filter(subject_type=model, subject_id=key)
    if "parent" in given:
        tasks = tasks.filter(
            parent=None if given["parent"].lower() == "none" else payloads.task_id(given["parent"])
        )
    if _truth(given, "mine"):
        tasks = tasks.filter(owner=user.pk)
    if _truth(given, "waiting_for_me"):
        tasks = tasks.waiting_for(user)
    if "before" in given:
        spelled, _, task_id = given["before"].partition("_")
        try:
            moment = as_datetime(float(spelled))
        except ValueError, OverflowError, OSError:
            raise InvalidPayload("before must be as it was given in next.") from None
        tasks = tasks.filter(created_at__lte=moment).exclude(
            created_at=moment, pk__gte=payloads.task_id(task_id)
        )
    return tasks


def _statuses(given: str) -> list[str]:
    statuses: list[str] = []
    for word in filter(None, (word.strip().lower() for word in given.split(","))):
        if word not in (known := [*Status.values, "active"]):
            raise InvalidPayload(f"status must be among {', '.join(known)}, not {word!r:.60}.")
        statuses += ACTIVE if word == "active" else [word]
    return statuses


def _truth(given: dict[str, str], name: str) -> bool:
    if (truth := _TRUTHS.get(given.get(name, "false").lower())) is None:
        raise InvalidPayload(f"{name} must be true or false, not {given[name]!r:.60}.")
    return truth
