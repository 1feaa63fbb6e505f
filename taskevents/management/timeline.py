"""A task's events as lines for a terminal, above a bar that is drawn in place."""

from __future__ import annotations

import json
import re
import shutil
from datetime import datetime
from typing import Any

from django.core.management.base import BaseCommand
from django.utils import timezone

from taskevents.log.snapshots import Snapshot
from taskevents.management.terminal import printable

_BAR = 24
_LONGEST_HELD = 500  # Characters of an unfinished line of text.
_QUIET = 10  # Seconds between lines of progress, unless a tenth of the work is done sooner.
_ERASE_LINE, _WRAP_OFF, _WRAP_ON = "\r\x1b[K", "\x1b[?7l", "\x1b[?7h"
_LINE_END = re.compile(r"\r?\n")
_STYLES = {"completed": "SUCCESS", "failed": "ERROR", "error": "ERROR", "critical": "ERROR"} | dict.fromkeys(
    ["warning", "retrying", "asked", "cancelled", "gap"], "WARNING"
)


class Timeline:
    def __init__(self, command: BaseCommand, start: Snapshot) -> None:
        self.out, self.style = command.stdout, command.style
        self.live = command.stdout.isatty()
        self.bar_shown = False
        self.held: dict[str, str] = {}  # For each stream, the line that it has not finished.
        self.held_at: dict[str, Any] = {}
        self.last_progress: tuple[Any, float] = (None, 0)
        self.write(f"{printable(start.name)} {start.task}\n")

    def event(self, event: dict[str, Any]) -> None:
        if event["type"] == "task.text":
            for stream, text in event["append"].items():
                self.text(event, stream, text)
        elif event["type"] != "task.progress" or (not self.live and self.is_milestone(event)):
            self.release_text()
            self.line(event, *_described(event))

    def gap(self, after: int, snapshot: Snapshot) -> None:
        self.release_text()
        place = {"seq": snapshot.seq}
        self.line(place, "gap", f"the history after {after} is {snapshot.reason}; this is the state now")
        state = snapshot.state
        for stream, text in state["text"].items():
            self.line(place, stream, text)
        self.line(place, state["status"], _outcome(state) if snapshot.ended else _progress(state["progress"]))

    def is_milestone(self, event: dict[str, Any]) -> bool:
        fraction, now = _fraction(event["set"]["progress"]), datetime.fromisoformat(event["at"]).timestamp()
        tenth = None if fraction is None else int(fraction * 10)
        if reached := tenth != self.last_progress[0] or now - self.last_progress[1] >= _QUIET:
            self.last_progress = tenth, now
        return reached

    def text(self, event: dict[str, Any], stream: str, text: str) -> None:
        *finished, rest = _LINE_END.split(self.held.pop(stream, "") + text)
        for line in finished:
            self.line(event, stream, line)
        if len(rest) > _LONGEST_HELD:
            self.line(event, stream, rest)
        elif rest:
            self.held[stream], self.held_at[stream] = rest, event

    def release_text(self) -> None:
        for stream in list(self.held):
            self.line(self.held_at.pop(stream), stream, self.held.pop(stream))

    def line(self, event: dict[str, Any], label: str, text: str) -> None:
        zone = timezone.get_default_timezone()
        at = f"{datetime.fromisoformat(event['at']).astimezone(zone):%H:%M:%S}" if "at" in event else ""
        start, name = f"{event['seq']:>5}  {at:8}  ", f"{printable(label):<10} "
        # Further lines are indented, so that none can pass for an event.
        body = ("\n" + " " * len(start + name)).join(map(printable, _LINE_END.split(text)))
        painted = getattr(self.style, _STYLES[label])(name) if label in _STYLES else name
        self.write(f"{start}{painted}{body}".rstrip() + "\n")

    def rest(self, state: dict[str, Any]) -> None:
        """There are no more events for now."""
        if self.live:
            fraction = _fraction(state["progress"])
            bar = "" if fraction is None else f"[{'#' * int(fraction * _BAR):-<{_BAR}}]"
            status = {"pending": "queued"}.get(state["status"], state["status"])
            figures = printable(" ".join(filter(None, [status, bar, _progress(state["progress"])])))
            room = max(shutil.get_terminal_size().columns - len(figures) - 3, 10)
            typing = printable(next(reversed(self.held.values()), ""))[-room:]
            self.write(f"{_WRAP_OFF}{figures}  {typing}{_WRAP_ON}")
            self.bar_shown = True
        self.out.flush()

    def close(self) -> None:
        self.release_text()
        self.write("")
        self.out.flush()

    def write(self, text: str) -> None:
        encoding = getattr(self.out, "encoding", None) or "utf-8"
        shown = text.encode(encoding, "backslashreplace").decode(encoding)
        self.out.write(_ERASE_LINE * self.bar_shown + shown, ending="")
        self.bar_shown = False


def _described(event: dict[str, Any]) -> tuple[str, str]:
    data: Any = event.get("data")
    changes = event.get("set", {})
    if not event["type"].startswith("task."):
        return event["type"], _json(data)
    match kind := event["type"].removeprefix("task."):
        case "log":
            return data["level"], data["message"]
        case "started":
            return kind, f"attempt {event['attempt']}"
        case "progress":
            return kind, _progress(changes["progress"])
        case "step_started" | "step_ended":
            return "step", f"{data['name']}: {data.get('outcome', 'started')}"
        case "asked":
            return kind, f"{data['name']} {_json(changes['prompts'][data['id']]['data'])}"
        case "answered" | "prompt_expired":
            return kind.removeprefix("prompt_"), f"{data['name']} {_json(data['value'])}"
        case "retrying":
            return kind, _outcome(data)
        case "withdrawn":
            return kind, f"the text and progress after {data['after']}"
        case "cancel_requested" | "cancelled":
            return "cancelled" if kind == "cancelled" else "cancelling", (data or {}).get("reason") or ""
        case "completed" | "failed":
            return kind, _outcome(changes)
    return kind, _json({"updated": changes.get("data"), "children": changes.get("children")}.get(kind, data))


def _outcome(state: dict[str, Any]) -> str:
    return "{code}: {message}".format(**state["error"]) if state.get("error") else _json(state.get("result"))


def _json(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _fraction(progress: dict[str, Any] | None) -> float | None:
    if not progress or not progress["total"]:
        return None
    return min(1.0, max(0.0, float(progress["current"]) / float(progress["total"])))


def _progress(progress: dict[str, Any] | None) -> str:
    if not progress:
        return ""
    amount = str(progress["current"])
    if (fraction := _fraction(progress)) is not None:
        amount = f"{int(fraction * 100 + 1e-9)}% {amount}/{progress['total']}"
    return f"{amount} {progress['message'] or ''}".rstrip()
