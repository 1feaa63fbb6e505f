"""Narrowing the list. On PostgreSQL, an index serves every filter and search."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import IExact
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from taskevents.clock import as_datetime
from taskevents.log import health, sql
from taskevents.models import Status, Task

CONCERNS = {
    "gaps": _("Has gaps"),
    "faulty": _("Faulty log"),
    "silent": _("Worker silent"),
    "unclaimed": _("No worker has taken it"),
    "unanswered": _("Answer overdue"),
    "unpushed": _("Pushes not arriving"),
}
PERIODS = {
    "hour": (3600, _("Last hour")),
    "day": (86_400, _("Last 24 hours")),
    "week": (604_800, _("Last 7 days")),
}

_MOST_NAMES = 200
_MOST_OWNERS = 100
_WHOLE_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_START_OF_ID = re.compile(r"[0-9a-f]{6,31}")


def since(period: str) -> datetime:
    return as_datetime(health.now() - PERIODS[period][0])


def names(tasks: QuerySet[Task]) -> list[str]:
    db, table = sql.connection(), Task._meta.db_table
    if db.vendor != "postgresql" or tasks.query.where:
        return list(tasks.order_by("name").values_list("name", flat=True).distinct()[:_MOST_NAMES])
    # PostgreSQL's DISTINCT reads every row. This hops through the index from one name to the next.
    hops = f"""
        WITH RECURSIVE hop AS (
            SELECT min(name) AS name FROM {table}
            UNION ALL
            SELECT (SELECT min(name) FROM {table} WHERE name > hop.name) FROM hop WHERE name IS NOT NULL
        ) SELECT name FROM hop WHERE name IS NOT NULL LIMIT %s"""
    return [name for (name,) in sql.fetch(db, (hops, [_MOST_NAMES]))]


def search(tasks: QuerySet[Task], term: str) -> Q:
    """An id or its start, a key, a part of a name, or an owner."""
    known, lower = names(tasks), term.lower()
    found = Q(key=term) | Q(owner__in=_owners(term))
    if len(known) < _MOST_NAMES:
        found |= Q(name__in=[name for name in known if lower in name.lower()])
    else:
        found |= Q(name__icontains=term)
    if whole := _WHOLE_ID.findall(lower):  # Also from a URL or a line of a log.
        return found | Q(pk__in=whole)
    if _START_OF_ID.fullmatch(start := lower.split()[-1].strip("#\"'….").replace("-", "")):
        return found | _id_starts_with(start)
    return found


def _id_starts_with(digits: str) -> Q:
    lowest, highest = (UUID(digits.ljust(32, filler)) for filler in "0f")
    if sql.connection().vendor == "mysql":  # MariaDB orders a UUID by its last part first.
        hyphens = sum(len(digits) > group_end for group_end in (8, 12, 16, 20))
        return Q(pk__istartswith=str(lowest)[: len(digits) + hyphens])
    return Q(pk__range=(lowest, highest))


def _owners(term: str) -> list[Any]:
    model = get_user_model()
    fields = {model.USERNAME_FIELD, model.get_email_field_name()} & {
        field.name for field in model._meta.fields
    }
    # Without the cast, MySQL refuses a term that the column's charset can't hold.
    same = Q(*(IExact(Cast(field, TextField()), term) for field in fields), _connector=Q.OR)
    return list(model._default_manager.filter(same).values_list("pk", flat=True)[:_MOST_OWNERS])


class _Choice(admin.SimpleListFilter):
    def condition(self, value: str) -> Q:
        raise NotImplementedError

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        if not (value := self.value()):
            return queryset
        if (value := value.strip().lower()) not in dict(self.lookup_choices):
            raise IncorrectLookupParameters(value)
        return queryset.filter(self.condition(value))


class StatusFilter(_Choice):
    title, parameter_name = _("status"), "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(Status.choices)

    def condition(self, value: str) -> Q:
        return health.with_status(value)


class AttentionFilter(_Choice):
    title, parameter_name = _("need for attention"), "attention"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return list(CONCERNS.items())

    def condition(self, value: str) -> Q:
        return health.CONCERNS[value]()


class EndedFilter(_Choice):
    title, parameter_name = _("ended"), "ended"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(period, label) for period, (_seconds, label) in PERIODS.items()]

    def condition(self, value: str) -> Q:
        return Q(ended_at__gte=since(value))


class NameFilter(admin.SimpleListFilter):
    title, parameter_name = _("name"), "name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        chosen = filter(None, [self.value()])
        return [(name, name) for name in dict.fromkeys([*names(model_admin.get_queryset(request)), *chosen])]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> QuerySet[Task]:
        if "\0" in (name := self.value() or ""):
            raise IncorrectLookupParameters(name)
        return queryset.filter(name=name) if name else queryset
