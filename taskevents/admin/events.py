"""Which of a task's events a page of the timeline shows. Its cost does not grow with the log."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django import forms
from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import StrIndex, Substr
from django.utils.translation import gettext_lazy as _

from taskevents.models import Event, Kind, Task, database
from taskevents.payloads import MAX_SAFE_INTEGER, encode

ROWS = 100
FOLDED = ("progress", "text", "metric", "data", "children")
WITH_REASON = ("task.created", "task.answered")  # Their private column holds an operator's reason.

_MOST_EVENTS = 1000
_MOST_BYTES = 1024 * 1024
_SEARCHED = 20_000  # No index serves a search, so going further is for the operator to ask.
_LEAD_IN = 5  # Events before the chosen one.
_ERRORS = (
    Q(kind="error"),
    Q(kind="lifecycle", type="task.failed"),
    Q(kind="lifecycle", type="task.retrying", body__contains='"data":{"error":{'),
    Q(kind="step", body__contains='"outcome":"failed"'),
)
_AFTER_ENVELOPE = StrIndex("body", Value(',"at":"')) + len(',"at":"2000-01-01T00:00:00.000Z"')


class Choice(forms.Form):
    """The timeline's query string."""

    q = forms.CharField(label=_("Search"), required=False, max_length=200, widget=forms.SearchInput)
    kind = forms.ChoiceField(
        label=_("Event type"), required=False, choices=[("", _("All types")), *Kind.choices]
    )
    errors_only = forms.BooleanField(label=_("Errors only"), required=False)
    seq = forms.IntegerField(label=_("Go to event"), required=False, min_value=1, max_value=MAX_SAFE_INTEGER)
    after = forms.IntegerField(required=False, min_value=0, max_value=MAX_SAFE_INTEGER)
    before = forms.IntegerField(required=False, min_value=1, max_value=MAX_SAFE_INTEGER)
    unfold = forms.BooleanField(required=False)
    everywhere = forms.BooleanField(required=False)


@dataclass
class Entry:
    """An event, parsed. A damaged row has no time, and its body as its data."""

    seq: int
    kind: str
    type: str
    attempt: int
    body: str
    by: Any = None
    private: str | None = None
    at: float | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        try:
            self.json: dict[str, Any] = json.loads(self.body)
            self.at = datetime.fromisoformat(self.json["at"]).timestamp()
        except ValueError, TypeError, KeyError:
            self.kind, self.type, self.json = "error", "?", {"data": self.body}
        self.data: Any = self.json.get("data")
        self.set: dict[str, Any] = self.json.get("set", {})


@dataclass
class Window:
    """The events of a page, which stands for the numbers from `first` to `last`."""

    entries: list[Entry]
    first: int
    last: int
    stopped_searching: bool


def of(task: Task) -> QuerySet[Event]:
    """Up to the head that was read, so that every part of a page shows the same moment."""
    return Event.objects.using(database()).filter(task=task.id, seq__lte=task.head)


def read(events: QuerySet[Event], *more: str) -> list[Entry]:
    rows = events.values_list("seq", "kind", "type", "attempt", "body", *more)
    return sorted((Entry(*row) for row in rows), key=lambda entry: entry.seq)


def latest(events: QuerySet[Event], count: int, *more: str) -> list[Entry]:
    return read(events.order_by("-seq")[:count], *more)


def window(task: Task, choice: dict[str, Any], *, fold: bool, diagnostics: bool) -> Window:
    after = choice.get("after")
    if seq := choice.get("seq"):
        after = max(min(seq, task.head) - 1 - _LEAD_IN, 0) if task.head > ROWS else 0
    forward = after is not None
    first, last = (
        (after or 0) + 1,
        task.head if forward else min(choice.get("before") or 2**63, task.head + 1) - 1,
    )

    if stopped := bool(choice.get("q")) and not choice.get("everywhere") and last - first >= _SEARCHED:
        first, last = (first, first + _SEARCHED - 1) if forward else (last - _SEARCHED + 1, last)
    matching = _matching(of(task).filter(seq__range=(first, last)), choice, diagnostics)
    most = _MOST_EVENTS if fold else ROWS
    found: list[tuple[int, str, int]] = []
    for condition in _ERRORS if choice.get("errors_only") else [Q()]:  # Apart, so that each uses the index.
        rows = matching.filter(condition).order_by("seq" if forward else "-seq")
        found += rows.values_list("seq", "kind", "start")[: most + 1]
    found.sort(reverse=not forward)

    taken = _fitting(found[:most], fold, seq)
    if len(taken) < len(found):
        first, last = (first, taken[-1]) if forward else (taken[-1], last)
    shown = Q(seq__range=(first, last)) if fold else Q(seq__in=taken)
    return Window(read(of(task).filter(shown), "by", "diagnostics"), first, last, stopped)


def _fitting(found: list[tuple[int, str, int]], fold: bool, chosen: int | None) -> list[int]:
    taken: list[int] = []
    rows, folding = 0, False
    for seq, kind, start in found:
        rows += not (folding and kind in FOLDED)
        folding = fold and kind in FOLDED
        too_big = fold and abs(start - found[0][2]) > _MOST_BYTES and seq > (chosen or 0)
        if rows > ROWS or too_big:
            break
        taken.append(seq)
    return taken


def _matching(events: QuerySet[Event], choice: dict[str, Any], diagnostics: bool) -> QuerySet[Event]:
    if kind := choice.get("kind"):
        events = events.filter(kind=kind)
    if not (term := choice.get("q")):
        return events
    found = Q(type__icontains=term) | (Q(diagnostics__icontains=term) if diagnostics else Q())
    # Bodies are ASCII, and the database can't fold the case of an escape.
    for spelling in [term] if term.isascii() else {term, term.lower(), term.upper(), term.title()}:
        found |= Q(content__icontains=encode(spelling)[1:-1])
    return events.alias(content=Substr("body", _AFTER_ENVELOPE, output_field=TextField())).filter(found)
