"""Where the time went: a bar for each attempt, with its steps and children beneath."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from taskevents.admin import cells, describing, events, words
from taskevents.admin.events import Entry
from taskevents.log import health
from taskevents.models import ENDINGS, Attempt, Status, Task, database

_CHANGES = 200
_STEP_EVENTS = 120
_CHILDREN = 30
_DEEPEST = 4
_TICKS = [
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(86_400 * days for days in (1, 2, 7, 30, 365, 3650)),
]


@dataclass
class Span:
    tone: str
    start: float
    end: float | None = None
    note: str = ""
    x: str = ""
    width: str = ""
    title: str = ""


@dataclass
class Lane:
    label: str
    link: str
    note: str = ""
    depth: int = 0
    tone: str = ""
    spans: list[Span] = field(default_factory=list)
    beneath: list[Lane] = field(default_factory=list)
    time: str = ""

    def flattened(self) -> list[Lane]:
        return [self, *(lane for inner in self.beneath for lane in inner.flattened())]


def build(task: Task, visible: QuerySet[Task], link_to: Callable[[Task], str]) -> dict[str, Any]:
    changes = events.latest(events.of(task).filter(kind="lifecycle"), _CHANGES)
    steps = events.latest(events.of(task).filter(kind="step"), _STEP_EVENTS)
    children = cells.settled(visible.filter(parent=task.id).order_by("batch", "position")[: _CHILDREN + 1])
    attempts = _attempts(task, changes)
    _add_steps(attempts, steps)
    tops = list(attempts.values()) or [_whole(task, "")]
    for child in sorted(children[:_CHILDREN], key=lambda child: (child.created_at, child.position)):
        earlier = (top for top in reversed(tops) if top.spans[0].start <= child.created_at.timestamp())
        next(earlier, tops[0]).beneath.append(_whole(child, link_to(child), depth=1))
    lanes = [lane for top in tops for lane in top.flattened()]
    return {
        "lanes": lanes,
        "ticks": _lay_out(task, lanes),
        "is_cut": len(changes) == _CHANGES or len(steps) == _STEP_EVENTS,
        "more_children": len(children) > _CHILDREN,
    }


def _attempts(task: Task, changes: list[Entry]) -> dict[int, Lane]:
    prompts = events.latest(events.of(task).filter(kind="prompt"), _CHANGES)
    lanes: dict[int, Lane] = {}
    lane = None
    for entry in changes:
        if not (status := entry.set.get("status")) or entry.at is None:
            continue
        if lane:
            lane.spans[-1].end = entry.at
            if status in ENDINGS or entry.type == "task.retrying":
                lane.tone = describing.tone(entry)
                if lane.spans[-1].tone == "running" and lane.tone != "waiting":
                    lane.spans[-1].tone = lane.tone
        if status in ENDINGS:
            break
        number = entry.attempt + (
            status == "pending"
        )  # Time in the queue belongs to the attempt that follows.
        label = _("Attempt {number}").format(number=number)
        lane = lanes.setdefault(number, Lane(label, f"?seq={entry.seq}#e{entry.seq}"))
        lane.tone = status
        lane.spans.append(
            Span(status, entry.at, note=_awaited(prompts, entry) if status == "waiting" else "")
        )
    workers = Attempt.objects.using(database()).filter(task=task.id, number__in=lanes)
    for number, worker in workers.values_list("number", "worker"):
        lanes[number].note = worker
    return lanes


def _awaited(prompts: list[Entry], waiting: Entry) -> str:
    opened: dict[str, Any] = next(
        (entry.set.get("prompts", {}) for entry in reversed(prompts) if entry.seq < waiting.seq), {}
    )
    return words.text(", ".join(map(describing.question, opened.values())), 120) or _("Children")


def _add_steps(attempts: dict[int, Lane], entries: list[Entry]) -> None:
    steps: dict[str, Lane] = {}
    for entry in entries:
        if entry.at is None or not (attempt := attempts.get(entry.attempt)):
            continue
        if entry.type == "task.step_started":
            outer = steps.get(entry.data["parent"], attempt)
            # A step that its worker never ended stops with the attempt.
            end = attempt.spans[-1].end
            tone = "running" if end is None else "cancelled"
            lane = Lane(
                entry.data["name"], f"?seq={entry.seq}#e{entry.seq}", depth=min(outer.depth + 1, _DEEPEST)
            )
            lane.tone, lane.spans = tone, [Span(tone, entry.at, end)]
            steps[entry.data["id"]] = lane
            outer.beneath.append(lane)
        elif step := steps.get(entry.data["id"]):
            step.tone = step.spans[0].tone = entry.data["outcome"].replace("stopped", "cancelled")
            step.spans[0].end = entry.at


def _whole(task: Task, link: str, depth: int = 0) -> Lane:
    """A task from its row alone."""
    started, ended = (moment.timestamp() if moment else None for moment in (task.started_at, task.ended_at))
    spans = [Span("pending", task.created_at.timestamp(), started or ended)]
    if started:
        spans.append(Span(task.status, started, ended))
    return Lane(task.name, link, task.id.hex[:8], depth, task.status, spans)


def _lay_out(task: Task, lanes: list[Lane]) -> list[tuple[str, str]]:
    spans, now = [span for lane in lanes for span in lane.spans], health.now()
    origin = min(span.start for span in spans)
    total = max(max(max(span.end or now, span.start) for span in spans) - origin, 0.001)
    for lane in lanes:
        worked = 0.0
        for span in lane.spans:
            seconds = max((span.end or now) - span.start, 0)
            worked += seconds if span.tone != "pending" else 0
            span.x = words.percent(min((span.start - origin) / total, 0.997))
            span.width = words.percent(max(seconds / total, 0.003))
            span.title = " · ".join(
                filter(None, [str(Status(span.tone).label), words.duration(seconds), span.note])
            )
        lane.time = words.duration(worked) if lane.spans[-1].tone != "pending" or worked else ""
    step = next((step for step in _TICKS if total / step <= 6), total)
    skipped = origin - task.created_at.timestamp() if origin - task.created_at.timestamp() > step else 0
    moments = [index * step for index in range(7) if index * step < total * 0.93]
    return [
        (words.percent(at / total), words.duration(at + skipped) if at + skipped else "0") for at in moments
    ]
