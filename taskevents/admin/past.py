"""The state as of an event, without reading the log from its start."""

from __future__ import annotations

from typing import Any

from taskevents.admin import events
from taskevents.log.snapshots import apply
from taskevents.models import Task

_TEXT_EVENTS = 500
# An event of these kinds replaces its whole key, so only the latest one counts.
_REPLACING = ("progress", "metric", "step", "prompt", "data", "children")


def state_at(task: Task, seq: int) -> tuple[dict[str, Any], bool]:
    """The state, and whether the start of its text is left out."""
    earlier = events.of(task).filter(seq__lte=seq)
    entries = events.read(earlier.filter(kind="lifecycle"))
    text_from = max((entry.seq for entry in entries if "text" in entry.set), default=0)
    for kind in _REPLACING:
        entries += events.latest(earlier.filter(kind=kind), 1)
    for key in ("progress", "children"):  # An event about children sets either, or both.
        entries += events.latest(earlier.filter(kind="children", body__contains=f'"{key}":{{'), 1)
    text = events.latest(earlier.filter(kind="text", seq__gt=text_from), _TEXT_EVENTS + 1)
    state: dict[str, Any] = {"text": {}}
    for entry in sorted(entries + text[-_TEXT_EVENTS:], key=lambda entry: entry.seq):
        apply(state, entry.json)
    state["text"] = state.pop("text")  # Last, as it is the longest.
    return state, len(text) > _TEXT_EVENTS
