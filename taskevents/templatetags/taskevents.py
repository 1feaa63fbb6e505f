"""`{% task_progress %}` and `{% task_tray %}`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.middleware.csrf import get_token
from django.template import Context, Library
from django.templatetags.static import static
from django.urls import reverse
from django.utils.safestring import SafeString
from django.utils.translation import get_language

from taskevents import access, fragments, payloads
from taskevents.conf import options
from taskevents.exceptions import TaskError
from taskevents.log.snapshots import snapshot
from taskevents.models import Task, database, is_signed_in

register = Library()

TRAY_LIMIT = 20  # Of the user's own tasks, and as many again that wait for them.


@register.simple_tag(takes_context=True)
def task_progress(
    context: Context, task: Any, *, token: str = "", token_url: str = "", title: str = "", log: bool = False
) -> SafeString:
    """A live card for a task or a task's id, if the user or the token may see it."""
    page = _Page.of(context, needs_user=not token)
    try:
        found = access.find(page.user, getattr(task, "pk", task), token=token or None)
        current = snapshot(found.pk).as_dict()
    except access.PromptClosed as closed:
        task_id = payloads.task_id(getattr(task, "pk", task))
        card = fragments.build_closed_card(closed.prompts, title=title)
        return page.element({"token": token, "tokenUrl": token_url}, task=task_id, card=card)
    except TaskError:
        notice = fragments.labels()["not_found"]
        return fragments.render("taskevents/unavailable.html", {"notice": notice, "nonce": page.nonce})
    rights = access.rights(page.user, found)
    config = {"snapshot": current, "rights": rights, "token": token, "tokenUrl": token_url}
    card = fragments.card(current, title=title, **rights)
    return page.element(config, task=found.pk, card=card, log=log)


@register.simple_tag(takes_context=True)
def task_tray(context: Context) -> str:
    """The user's active tasks and the prompts that wait for them. An anonymous visitor gets nothing."""
    page = _Page.of(context, needs_user=True)
    if not is_signed_in(page.user):
        return ""
    visible = Task.objects.using(database()).visible_to(page.user).order_by("-created_at")
    own = visible.active().filter(owner=page.user.pk, parent=None)
    tasks = dict.fromkeys([*visible.waiting_for(page.user)[:TRAY_LIMIT], *own[:TRAY_LIMIT]])
    return fragments.render(
        "taskevents/tray.html",
        {
            "cards": [_tray_card(page, task) for task in tasks],
            "blank_card": page.element({}, task="", card=None, in_tray=True),
            "config": page.config,
            "limit": TRAY_LIMIT,
            "nonce": page.nonce,
        },
    )


def _tray_card(page: _Page, task: Task) -> SafeString:
    # Painted from the row alone. That has no text, so it is no snapshot for the client to start from.
    rights = access.rights(page.user, task)
    card = fragments.card({"name": task.name, "state": task.state}, **rights)
    return page.element({"rights": rights}, task=task.pk, card=card, in_tray=True)


@dataclass(frozen=True)
class _Page:
    """What the elements of one response have in common."""

    user: Any
    nonce: str
    config: dict[str, Any]

    @classmethod
    def of(cls, context: Context, *, needs_user: bool) -> _Page:
        request = getattr(context, "request", None) or context.get("request")
        if request is None and needs_user:
            raise ImproperlyConfigured(
                "The taskevents tags need the request, to know who is looking. "
                "Render the template with render(request, ...), or give task_progress a token."
            )
        user = getattr(request, "user", None)
        # Django's nonce, or django-csp's. Both are lazy, and false until they are used.
        nonce = context.get("csp_nonce", getattr(request, "csp_nonce", None))
        client = {
            "url": reverse("taskevents:list"),
            "heartbeat": options().HEARTBEAT * 1000,
            "csrfHeader": settings.CSRF_HEADER_NAME.removeprefix("HTTP_").replace("_", "-"),
        }
        if request is not None and is_signed_in(user):
            client["csrfToken"] = get_token(request)
        config = {
            "modules": {"client": static("taskevents/client.js"), "card": static("taskevents/card.js")},
            "client": client,
            "language": (get_language() or settings.LANGUAGE_CODE).partition("@")[
                0
            ],  # Intl refuses "sr@latin".
            "labels": fragments.labels(),
        }
        return cls(user, "" if nonce is None else str(nonce), config)

    def element(self, config: dict[str, Any], **context: Any) -> SafeString:
        shared = {"config": self.config | config, "nonce": self.nonce, "blank_prompt": None}
        return fragments.render("taskevents/progress.html", shared | context)
