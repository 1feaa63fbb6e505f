"""A page of events as rows: runs folded, withdrawn output struck out, and each mark where it falls."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from taskevents.admin import describing, events, marks, pages, words
from taskevents.admin.events import Entry, Window
from taskevents.admin.marks import Mark
from taskevents.log import health
from taskevents.models import Task

SILENCE = 60
_JITTER = 1  # A report is stamped when it is made, which may be just before a fact that it follows.
_LINE = 240
_DETAIL = 20_000
_LISTED = 20  # Of the events in a folded row.
_WITHDRAWALS = 200


@dataclass
class Row:
    entries: list[Entry]
    origin: float
    withdrawn: bool
    by: str
    reason: str
    diagnostics: str

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def last(self) -> Entry:
        return self.entries[-1]

    @property
    def is_run(self) -> bool:
        return len(self.entries) > 1

    @property
    def time(self) -> str:
        return "" if self.first.at is None else words.time_of_day(self.first.at)

    @property
    def offset(self) -> str:
        return "" if self.first.at is None else f"+{words.duration(self.first.at - self.origin)}"

    @property
    def types(self) -> list[str]:
        types = list(dict.fromkeys(entry.type for entry in self.entries))
        return types if len(types) == 1 else [type.removeprefix("task.") for type in types]

    @property
    def tone(self) -> str:
        return describing.tone(self.first)

    @cached_property
    def streams(self) -> list[tuple[str, str]]:
        parts = defaultdict(list)
        for entry in self.entries:
            for stream, text in entry.json.get("append", {}).items():
                parts[stream].append(text)
        return [(stream, "".join(texts)) for stream, texts in parts.items()]

    @property
    def summary(self) -> str:
        if self.streams:
            return words.text(" ".join(text for _, text in self.streams), _LINE)
        if self.diagnostics and self.first.kind == "lifecycle":  # A traceback ends with its cause.
            return words.text(self.diagnostics.strip().rpartition("\n")[2], _LINE)
        progress = (entry for entry in reversed(self.entries) if entry.kind == "progress")
        return words.text(describing.summary(next(progress, self.last)) or self.diagnostics, _LINE)

    @property
    def listed(self) -> list[tuple[Entry, str]]:
        return [(entry, words.text(describing.summary(entry), _LINE)) for entry in self.entries[-_LISTED:]]

    @property
    def detail(self) -> str:
        return words.text(self.first.json, _DETAIL, indent=2)


def found_in(task: Task, window: Window) -> Iterator[Mark]:
    """The trouble that shows between neighbours, on a page that leaves out no event."""
    earlier = events.of(task).filter(seq__lt=window.first)
    previous = next(iter(events.latest(earlier, 1)), None)
    changes = events.latest(earlier.filter(kind="lifecycle"), 5)  # At most two in a row set no status.
    status = next((entry.set["status"] for entry in reversed(changes) if "status" in entry.set), "")
    seq = previous.seq if previous else 0
    for entry in window.entries:
        if entry.seq > seq + 1:
            yield marks.missing(seq + 1, entry.seq - 1)
        elif previous and previous.at and entry.at:
            if entry.at < previous.at - _JITTER:
                yield marks.clock(seq, previous.at - entry.at)
            elif entry.at > previous.at + SILENCE and status == "running":
                yield marks.silence(seq, entry.at - previous.at)
        previous, seq, status = entry, entry.seq, entry.set.get("status", status)
    if seq < window.last:
        following = events.of(task).filter(seq__gt=seq).order_by("seq").values_list("seq", flat=True).first()
        yield marks.missing(seq + 1, following - 1 if following else task.head)
    quiet = health.now() - previous.at if previous and previous.at else 0
    if seq == task.head and status == "running" and quiet > SILENCE:
        yield marks.silence(seq, quiet, ongoing=True)


def arrange(
    task: Task, window: Window, trouble: list[Mark], *, fold: bool, chosen: int | None, diagnostics: bool
) -> list[Any]:
    later = events.of(task).filter(kind="lifecycle", type="task.withdrawn", seq__gt=window.first)
    withdrawals = events.read(later.order_by("seq")[:_WITHDRAWALS])
    names = pages.user_names(entry.by for entry in window.entries)
    waiting = sorted(trouble, key=lambda mark: mark.seq, reverse=True)
    shown: list[Any] = []

    def add_marks(before: float) -> None:
        while waiting and waiting[-1].seq < before:
            shown.append(waiting.pop())

    for entry in window.entries:
        add_marks(before=entry.seq)
        withdrawn = any(entry.kind in w.set and w.data["after"] < entry.seq < w.seq for w in withdrawals)
        run = shown[-1] if fold and shown and isinstance(shown[-1], Row) else None
        alike = run and run.withdrawn == withdrawn and {run.last.kind, entry.kind}.issubset(events.FOLDED)
        if run and alike and chosen not in (run.last.seq, entry.seq):
            run.entries.append(entry)
            continue
        private, is_reason = entry.private or "", entry.type in events.WITH_REASON
        reason, secret = (private, "") if is_reason else ("", private if diagnostics else "")
        shown.append(
            Row([entry], task.created_at.timestamp(), withdrawn, names.get(entry.by, ""), reason, secret)
        )
    add_marks(before=math.inf)
    return shown
