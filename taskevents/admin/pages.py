"""What the admin's pages have in common."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import urlencode

from taskevents import tokens
from taskevents.admin import words
from taskevents.conf import options
from taskevents.models import ENDINGS, Task

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

MOST_COUNTED = 10_000


class Page(TemplateResponse):
    def __init__(
        self, site: admin.AdminSite, request: HttpRequest, template: str, context: dict[str, Any]
    ) -> None:
        request.current_app = site.name
        common = site.each_context(request) | {"opts": Task._meta, "has_view_permission": True}
        if is_refresh(request):
            common["messages"] = ()  # They are for a page that somebody will see.
        super().__init__(request, f"taskevents/admin/{template}.html", common | context)

    @property
    def rendered_content(self) -> str:
        return words.text(super().rendered_content)


def is_refresh(request: HttpRequest) -> bool:
    return "Taskevents-Refresh" in request.headers


def url(site: admin.AdminSite, view: str, /, *args: Any, **query: Any) -> str:
    path = reverse(f"admin:taskevents_task_{view}", args=args, current_app=site.name)
    return f"{path}?{urlencode(query, doseq=True)}" if query else path


def live(source: str = "", *, every: float | None = None) -> dict[str, Any]:
    """Tells live.js where to fetch the page's live parts. It does so when a watched task changes."""
    client = {"url": reverse("taskevents:list"), "heartbeat": options().HEARTBEAT * 1000}
    return {"source": source, "every": every, "client": client}


def watch(task: Task) -> str:
    """Lets client.js follow a task. The token is short-lived, so that logging out ends the delivery."""
    if task.status in ENDINGS:
        return ""
    place = {"task": str(task.id), "name": "", "seq": task.head, "cursor": f"{task.head}-{task.mark}"}
    snapshot = place | {"state": {"status": task.status, "text": {}}}
    return json.dumps({"snapshot": snapshot, "token": tokens.make_operator_token(task.id)})


def user_names(user_ids: Iterable[Any]) -> dict[Any, str]:
    """No join, since users may live in another database. A deleted user is known by their id."""
    names = {pk: f"#{pk}" for pk in user_ids if pk is not None}
    users = get_user_model()._default_manager.filter(pk__in=list(names))
    return names | {user.pk: user.get_username() for user in users}


def count_up_to(rows: QuerySet[Any], most: int) -> int:
    return rows.order_by().values("pk")[:most].count()
