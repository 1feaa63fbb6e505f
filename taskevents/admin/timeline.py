"""The page of one task."""

from __future__ import annotations

from typing import Any

from django.http import HttpRequest
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from taskevents import access, fragments
from taskevents.admin import actions, cells, events, marks, metrics, pages, past, rows, waterfall, words
from taskevents.admin.marks import Mark
from taskevents.log import health
from taskevents.log.snapshots import read_snapshot
from taskevents.models import ACTIVE, Attempt, Incident, Task, database

_FILTERS = ("q", "kind", "errors_only")
_STATE = 200_000  # Characters.
_RETRIES = 5


def context(admin: Any, request: HttpRequest, task: Task) -> dict[str, Any]:
    site, visible = admin.admin_site, admin.get_queryset(request)
    diagnostics = access.has_permission(request.user, "view_diagnostics")
    row = cells.of([task])[task.id]
    rights = access.rights(request.user, task)
    offered = [action for action in actions.ACTIONS if action.fits(task) and admin.may_act(request, task)]
    unchecked = task.head > cells.CHECKED_AT_ONCE and not task.pruned
    return {
        "title": str(task),
        "original": task,
        "task": task,
        "cells": row,
        "card": fragments.card({"name": task.name, "state": task.state}, **rights),
        "figures": _figures(row),
        "facts": _facts(site, row, visible),
        "actions": [(action, pages.url(site, action.name, task.id)) for action in offered],
        "may_delete": admin.has_delete_permission(request, task),
        "may_diagnose": diagnostics,
        "traceback": _traceback(task) if diagnostics else "",
        "waterfall": waterfall.build(task, visible, lambda child: pages.url(site, "change", child.id)),
        "metrics": metrics.charts(task),
        "live": pages.live() | {"check": pages.url(site, "gaps", task.id) if unchecked else ""},
        **_events(request, task, diagnostics),
    }


def _figures(row: cells.Cells) -> list[tuple[str, str]]:
    task, now = row.task, health.now()
    attempt = Attempt.objects.using(database()).filter(task=task.id, number=task.attempt).first()
    heartbeat = ""
    if attempt and task.holder_id and task.status in ACTIVE:
        heartbeat = _("{time} ago").format(time=words.duration(max(round(now - attempt.renewed_at), 1)))
    elif attempt:
        heartbeat = words.moment(attempt.renewed_at)
    return [
        (_("Queue wait"), row.queue_wait),
        (_("Run time"), row.run_time),
        (_("Attempts"), words.number(task.attempt)),
        (_("Worker"), attempt.worker if attempt else ""),
        (_("Last heartbeat"), heartbeat),
        (_("Deadline"), words.moment(task.deadline.timestamp()) if task.deadline else ""),
    ]


def _facts(site: Any, row: cells.Cells, visible: Any) -> list[tuple[str, str, str]]:
    task = row.task
    facts = [(_("Created"), words.moment(task.created_at.timestamp()), ""), (_("Owner"), row.owner, "")]
    facts += [(_("Job"), task.job, ""), (_("Queue"), task.queue, "")]
    facts += [(_("Key"), task.key, ""), (_("Scope"), task.scope, "")]
    if task.subject_type:
        about = pages.url(site, "changelist", subject_type=task.subject_type, subject_id=task.subject_id)
        facts.append((_("Subject"), f"{task.subject_type} {task.subject_id}", about))
    related = visible.only("name").in_bulk(list(filter(None, [task.parent_id, task.retry_of_id])))
    others = [(_("Parent"), related.get(task.parent_id)), (_("Repeats"), related.get(task.retry_of_id))]
    others += [
        (_("Run again as"), again) for again in visible.only("name").filter(retry_of=task.id)[:_RETRIES]
    ]
    facts += [(label, str(other), pages.url(site, "change", other.id)) for label, other in others if other]
    return [fact for fact in facts if fact[1]]


def _traceback(task: Task) -> str:
    if task.status != "failed":
        return ""
    return events.of(task).filter(seq=task.head).values_list("diagnostics", flat=True).first() or ""


def _events(request: HttpRequest, task: Task, diagnostics: bool) -> dict[str, Any]:
    form = events.Choice(request.GET)
    form.is_valid()  # The page names each bad value, and uses the good ones.
    choice = form.cleaned_data
    if (chosen := choice.get("seq")) and chosen > task.head:
        form.add_error("seq", _("The last event is number {seq}.").format(seq=task.head))
        chosen = None
    kept = {name: request.GET[name] for name in (*_FILTERS, "unfold", "everywhere") if choice.get(name)}
    filtered = any(name in kept for name in _FILTERS)
    fold = not kept

    incidents = list(Incident.objects.using(database()).filter(task=task.id).order_by("seq", "pk"))
    trouble = [marks.of(incident) for incident in incidents]
    window = events.window(task, choice, fold=fold, diagnostics=diagnostics)
    here = [mark for mark in trouble if _is_within(mark, window, task)]
    if not filtered:
        found = list(rows.found_in(task, window))
        here = [mark for mark in here if mark.kind != "missing"] + found
        trouble = sorted(dict.fromkeys(trouble + found), key=lambda mark: mark.seq)
    if any(mark.kind == "missing" for mark in trouble):  # Pruning may have begun since the row was read.
        task.pruned = task.pruned or Task.objects.using(database()).filter(pk=task.id, pruned=True).exists()
    if task.pruned:
        trouble = [marks.pruned(task.head), *(mark for mark in trouble if mark.kind != "missing")]
        final = read_snapshot(task.id, settle=False).state
        return {"trouble": trouble, "state": words.text(final, _STATE, indent=2)}

    def link(**place: int) -> str:
        return f"?{urlencode(kept | place)}#events"

    shown = rows.arrange(task, window, here, fold=fold, chosen=chosen, diagnostics=diagnostics)
    earlier = {"first": link(after=0), "earlier": link(before=window.first)} if window.first > 1 else {}
    later = {"later": link(after=window.last), "latest": link()} if window.last < task.head else {}
    page = {
        "form": form,
        "rows": shown,
        "window": window,
        "links": earlier | later,
        "is_narrowed": bool(kept),
    }
    if window.stopped_searching:
        page["everywhere"] = link(everywhere=1)
    if chosen:
        state, is_cut = past.state_at(task, chosen)
        has_gaps = any(mark.kind == "missing" and mark.seq <= chosen for mark in trouble)
        page |= {"state": words.text(state, _STATE, indent=2), "text_is_cut": is_cut, "is_unsure": has_gaps}
    return page | {"trouble": trouble, "chosen": chosen}


def _is_within(mark: Mark, window: events.Window, task: Task) -> bool:
    return window.first <= min(max(mark.seq, 1), task.head) <= window.last
