"""How things stand across tasks: what needs attention, and how ended tasks fared."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet, Subquery, Sum

from taskevents import clock
from taskevents.clock import Clock, as_datetime
from taskevents.log.settle import settle_hurriedly
from taskevents.models import ACTIVE, Event, Incident, Prompt, Task, database, overdue_conditions

UNCLAIMED_AFTER = 300
UNANSWERED_AFTER = 3600
UNPUSHED_WITHIN = 3600
_SETTLED_AT_ONCE = 20
_RETRIES_EXAMINED = 500


def now() -> float:
    return time.time() + clock.offset


def settle_some() -> None:
    """As much of a sweep as a page can wait for. A dead worker that is left over still counts as silent."""
    tasks = Task.objects.using(database())
    timers, leases, _ = overdue_conditions()
    for overdue in (tasks.filter(leases), tasks.filter(timers).order_by("due_at")):
        for task_id in overdue.values_list("pk", flat=True)[:_SETTLED_AT_ONCE]:
            settle_hurriedly(task_id)


def silent() -> Q:
    """The worker has let its lease run out."""
    return Q(status__in=ACTIVE[1:]) & (Q(holder__suspect=True) | Q(holder__lease_until__lt=Clock()))


def unclaimed() -> Q:
    """A worker could have taken the task minutes ago."""
    limit = now() - UNCLAIMED_AFTER
    queued = Q(status="pending", created_at__lt=as_datetime(limit))
    # Only the log says when a task went back to the queue.
    latest = Event.objects.filter(task=OuterRef("pk"), kind="lifecycle").order_by("-seq").values("body")[:1]
    again = Task.objects.using(database()).filter(queued, attempt__gt=0).order_by("created_at")
    rows = again.values_list("pk", Subquery(latest))[:_RETRIES_EXAMINED]
    stale = [pk for pk, body in rows if body and _claimable_since(json.loads(body)) < limit]
    return queued & (Q(attempt=0) | Q(pk__in=stale))


def _claimable_since(event: dict[str, Any]) -> float:
    return datetime.fromisoformat(event.get("set", {}).get("retry_at") or event["at"]).timestamp()


def unanswered() -> Q:
    old = Prompt.objects.filter(status="open", asked_at__lt=as_datetime(now() - UNANSWERED_AFTER))
    return Q(Exists(old.filter(task=OuterRef("pk"))), status__in=ACTIVE[1:])


def _with_incident(kind: str, **more: Any) -> Q:
    return Q(pk__in=Incident.objects.filter(kind=kind, **more).values("task"))


CONCERNS: dict[str, Callable[[], Q]] = {
    "gaps": lambda: _with_incident("missing"),
    "faulty": lambda: _with_incident("faulty"),
    "silent": silent,
    "unclaimed": unclaimed,
    "unanswered": unanswered,
    "unpushed": lambda: _with_incident("unpushed", last_at__gte=as_datetime(now() - UNPUSHED_WITHIN)),
}


def with_status(*statuses: str) -> Q:
    """A task with a silent worker is not running, whatever its row still says."""
    chosen = Q(status__in=statuses)
    return (
        chosen & ~Q(pk__in=Task.objects.filter(silent()).values("pk")) if statuses == ("running",) else chosen
    )


def outcomes(tasks: QuerySet[Task], *groups: str) -> Any:
    """Counts and times of ended tasks. A task waits until its first attempt, and runs from then on."""
    wait, run = F("started_at") - F("created_at"), F("ended_at") - F("started_at")
    return (
        tasks.order_by()
        .values(*groups)
        .annotate(
            total=Count("*"),
            failed=Count("pk", filter=Q(status="failed")),
            cancelled=Count("pk", filter=Q(status="cancelled")),
            started=Count("started_at"),
            wait=Sum(wait),
            run=Sum(run),
            longest_wait=Max(wait),
            longest_run=Max(run),
        )
    )
