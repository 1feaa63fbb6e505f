"""The admin for tasks: its addresses, and who may use them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    HttpResponseNotAllowed,
    JsonResponse,
)
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from taskevents import access, fragments, payloads
from taskevents.admin import actions, cells, dashboard, export, filters, pages, timeline, words
from taskevents.admin.actions import Action
from taskevents.admin.listing import TaskList
from taskevents.exceptions import NotFound, TaskError
from taskevents.log import audit, commands, health
from taskevents.models import Task, database


def _cell(name: str, heading: Any) -> Any:
    def column(self: Any, task: Any) -> Any:
        return getattr(task.cells, name)

    return admin.display(description=heading)(column)


class TaskAdmin(pages.ModelAdmin):
    change_list_template = "taskevents/admin/list.html"
    list_display = ("title", "live_status", "progress", "created", "run_time")
    list_filter = (
        filters.StatusFilter,
        filters.AttentionFilter,
        "created_at",
        filters.EndedFilter,
        filters.NameFilter,
    )
    list_per_page = 50
    ordering = ("-created_at",)
    search_fields = ("name",)  # Shows the box; `get_search_results` does the work.
    search_help_text = _("An id or its start, a key, a part of a name, or an owner.")
    show_facets = admin.ShowFacets.NEVER
    actions = ("cancel_selected", "run_selected_again")

    live_status = _cell("status", _("status"))
    progress = _cell("progress", _("Progress"))
    run_time = _cell("time", _("Run time"))

    @admin.display(description=_("task"))
    def title(self, task: Any) -> str:
        return format_html(
            "{} <small><code>{}</code> {}</small>", task.name, task.id.hex[:8], task.cells.owner
        )

    @admin.display(description=_("created"), ordering="created_at")
    def created(self, task: Task) -> str:
        return format_html(
            "<span>{}</span> <span>{}</span>", *words.moment(task.created_at.timestamp()).split()
        )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        return Task.objects.using(database()).visible_to(request.user)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[TaskList]:
        return TaskList

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Task], search_term: str
    ) -> tuple[QuerySet[Task], bool]:
        if term := search_term.strip():
            queryset = queryset.filter(filters.search(self.get_queryset(request), term))
        return queryset, False

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        listed, counts, *refusals = super().get_deleted_objects(objs, request)
        tasks = list(objs)
        more = {
            gettext("events"): sum(task.head for task in tasks if not task.pruned),
            gettext("child tasks"): Task.objects.using(database()).filter(parent__in=tasks).count(),
        }
        return listed, counts | {name: count for name, count in more.items() if count}, *refusals

    def get_urls(self) -> list[URLPattern]:
        routes: list[tuple[str, str, Callable[..., HttpResponseBase]]] = [
            ("dashboard/", "dashboard", self.dashboard_view),
            ("cells/", "cells", self.cells_view),
            ("<uuid:task_id>/export/", "export", self.export_view),
            ("<uuid:task_id>/gaps/", "gaps", self.gaps_view),
            ("<uuid:task_id>/answer/<uuid:prompt_id>/", "answer", self.answer_view),
            *(
                (f"<uuid:task_id>/{a.name}/", a.name, partial(self.action_view, action=a))
                for a in actions.ACTIONS
            ),
        ]
        ours = [
            path(route, self._guarded(view), name=f"taskevents_task_{name}") for route, name, view in routes
        ]
        return ours + super().get_urls()

    def _guarded(self, view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
        def guarded(request: HttpRequest, **kwargs: Any) -> Any:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(request, **kwargs)

        return self.admin_site.admin_view(guarded)

    def _find(self, request: HttpRequest, task_id: Any) -> Task:
        with suppress(NotFound):
            for task in cells.settled(self.get_queryset(request).filter(pk=payloads.task_id(task_id))):
                if not self.has_view_permission(request, task):
                    raise PermissionDenied
                return task
        raise Http404(gettext("This task does not exist, or you may not see it."))

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if self.has_view_permission(request):
            health.settle_some()
        return super().changelist_view(request, {"title": gettext("Tasks")} | (extra_context or {}))

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        """The timeline takes the place of the form, so nothing can be edited."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        if request.method not in ("GET", "HEAD"):
            return HttpResponseNotAllowed(["GET", "HEAD"])
        try:
            task = self._find(request, object_id)
        except Http404 as error:
            if pages.is_refresh(request):
                raise
            self.message_user(request, str(error), messages.WARNING)
            return redirect(pages.url(self.admin_site, "changelist"))
        context = timeline.context(self, request, task) | (extra_context or {})
        return pages.Page(self.admin_site, request, "timeline", context)

    def dashboard_view(self, request: HttpRequest) -> HttpResponse:
        context = dashboard.context(self.admin_site, self.get_queryset(request), request.GET)
        return pages.Page(self.admin_site, request, "dashboard", context)

    def cells_view(self, request: HttpRequest) -> HttpResponse:
        wanted = set()
        for given in request.GET.getlist("id")[: actions.MOST_AT_ONCE]:
            with suppress(NotFound):
                wanted.add(payloads.task_id(given))
        rows = cells.of(cells.settled(self.get_queryset(request).filter(pk__in=wanted)))
        parts = [part for row in rows.values() for part in (row.status, row.progress, row.time)]
        parts += [cells.status_cell(gone, "cancelled", gettext("Deleted")) for gone in wanted - rows.keys()]
        return HttpResponse("".join(parts))

    def export_view(self, request: HttpRequest, task_id: UUID) -> HttpResponseBase:
        return export.response(request, self._find(request, task_id))

    def gaps_view(self, request: HttpRequest, task_id: UUID) -> HttpResponse:
        gaps = audit.find_gaps([self._find(request, task_id).id])[task_id]
        return JsonResponse({"missing": [[gap.seq, gap.seq + gap.rows - 1] for gap in gaps]})

    def may_act(self, request: HttpRequest, task: Task) -> bool:
        return self.has_change_permission(request, task) and access.policy().may_cancel(request.user, task)

    def action_view(self, request: HttpRequest, task_id: UUID, action: Action) -> HttpResponse:
        task = self._find(request, task_id)
        if not self.may_act(request, task):
            raise PermissionDenied
        form = actions.ReasonForm(request.POST if request.method == "POST" else None)
        if action.fits(task) and not form.is_valid():
            return self._confirmation(request, action.label, action.explanation, form, [task])
        return self._to_timeline(self._act(request, action, [task], request.POST.get("reason", "")) or task)

    def answer_view(self, request: HttpRequest, task_id: UUID, prompt_id: UUID) -> HttpResponse:
        task = self._find(request, task_id)
        opened = fragments.card({"name": task.name, "state": task.state})["prompts"]
        if not (prompt := next((each for each in opened if each["id"] == str(prompt_id)), None)):
            self.message_user(request, gettext("That question is no longer open."), messages.WARNING)
            return self._to_timeline(task)
        if prompt["id"] not in access.rights(request.user, task)["answer"]:
            raise PermissionDenied
        form = actions.AnswerForm(request.POST if request.method == "POST" else None, prompt)
        if not form.is_valid():
            explanation = gettext("The first answer wins. Only operators see the reason.")
            return self._confirmation(request, gettext("Answer"), explanation, form, [task], prompt=prompt)
        try:
            commands.answer(task, prompt["id"], by=request.user, **form.cleaned_data)
            self.message_user(request, gettext("Your answer is recorded."), messages.SUCCESS)
        except TaskError as error:
            self.message_user(request, str(error), messages.ERROR)
        return self._to_timeline(task)

    def response_action(
        self, request: HttpRequest, queryset: QuerySet[Task], *args: Any, **kwargs: Any
    ) -> Any:
        # "Select all" shows a count that stops early, so it must not reach further than it says.
        everything = request.POST.get("select_across", "").lower() not in ("", "0", "false")
        if everything and pages.count_up_to(queryset, actions.MOST_AT_ONCE + 1) > actions.MOST_AT_ONCE:
            refusal = gettext(
                "Nothing was done: an action takes at most {number} tasks. Narrow the list first."
            )
            self.message_user(request, refusal.format(number=actions.MOST_AT_ONCE), messages.ERROR)
            return redirect(request.get_full_path())
        return super().response_action(request, queryset, *args, **kwargs)

    @admin.action(description=_("Cancel selected tasks"), permissions=["change"])
    def cancel_selected(self, request: HttpRequest, queryset: QuerySet[Task]) -> HttpResponse | None:
        return self._in_bulk(request, queryset, actions.CANCEL)

    @admin.action(description=_("Run selected tasks again"), permissions=["change"])
    def run_selected_again(self, request: HttpRequest, queryset: QuerySet[Task]) -> HttpResponse | None:
        return self._in_bulk(request, queryset, actions.AGAIN)

    def _in_bulk(self, request: HttpRequest, queryset: QuerySet[Task], action: Action) -> HttpResponse | None:
        tasks = cells.settled(queryset)
        if not all(self.may_act(request, task) for task in tasks):
            raise PermissionDenied
        form = actions.ReasonForm(request.POST if "reason" in request.POST else None)
        if form.is_valid():
            self._act(request, action, tasks, form.cleaned_data["reason"])
            return None
        hidden = [
            ("action", request.POST["action"]),
            *((ACTION_CHECKBOX_NAME, str(task.id)) for task in tasks),
        ]
        return self._confirmation(request, action.label, action.explanation, form, tasks, hidden=hidden)

    def _act(self, request: HttpRequest, action: Action, tasks: list[Task], reason: str) -> Task | None:
        outcome = action.apply(tasks, request.user, reason.strip())
        if done := len(outcome.done):
            report = ngettext("{action}: done for {number} task.", "{action}: done for {number} tasks.", done)
            self.message_user(request, report.format(action=action.label, number=done), messages.SUCCESS)
        for why, count in outcome.left.items():
            report = ngettext(
                "{number} task was left alone. {why}", "{number} tasks were left alone. {why}", count
            )
            self.message_user(request, report.format(number=count, why=why), messages.WARNING)
        return next(iter(outcome.done), None)

    def _confirmation(
        self, request: HttpRequest, label: str, explanation: str, form: Any, tasks: list[Task], **more: Any
    ) -> HttpResponse:
        back = (
            request.get_full_path() if "hidden" in more else pages.url(self.admin_site, "change", tasks[0].id)
        )
        context = {"title": label, "original": label, "explanation": explanation, "form": form, "back": back}
        return pages.Page(self.admin_site, request, "confirm", context | {"tasks": tasks} | more)

    def _to_timeline(self, task: Task) -> HttpResponse:
        return redirect(pages.url(self.admin_site, "change", task.id))
