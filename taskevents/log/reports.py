"""Turning a run's buffered reports into events."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from taskevents.log.append import Log
from taskevents.payloads import MAX_TEXT

Report = Sequence[Any]  # (kind, time, *values), as `worker.reporter` makes them.

_ERROR_LEVELS = ("error", "critical")


def write(log: Log, reports: Sequence[Report]) -> None:
    """Superseded progress is dropped and adjacent text joined, before either is given a number."""
    latest = next((report for report in reversed(reports) if report[0] == "progress"), None)
    kept = (report for report in reports if report[0] != "progress" or report is latest)
    for stream, group in groupby(kept, key=lambda report: report[2] if report[0] == "text" else None):
        if stream is None:
            for report in group:
                _WRITERS[report[0]](log, *report[1:])
        else:
            texts = list(group)
            append_text(log, stream, "".join(part for text in texts for part in text[3]), texts[0][1])
    log.row.reported += len(reports)


def _pieces(text: str) -> list[str]:
    return [text[start : start + MAX_TEXT] for start in range(0, len(text), MAX_TEXT)]


def append_text(log: Log, stream: str, text: str, at: float | None = None) -> None:
    for piece in _pieces(text):
        log.append("text", "task.text", append={stream: piece}, at=at)


def _progress(log: Log, at: float, current: float, total: float | None, message: str) -> None:
    progress = {"current": current, "total": total, "message": message}
    log.append("progress", "task.progress", set={"progress": progress}, at=at)


def _log(log: Log, at: float, level: str, message: str) -> None:
    kind = "error" if level in _ERROR_LEVELS else "log"
    for piece in _pieces(message) if len(message) > MAX_TEXT else (message,):
        log.append(kind, "task.log", {"level": level, "message": piece}, at=at)


def _diagnostic(log: Log, at: float, level: str, text: str) -> None:
    log.append("error" if level in _ERROR_LEVELS else "log", "task.diagnostic", at=at, diagnostics=text)


def _metric(log: Log, at: float, values: dict[str, Any]) -> None:
    log.append("metric", "task.metric", values, set={"metrics": log.state["metrics"] | values}, at=at)


def _step_started(log: Log, at: float, step: dict[str, Any]) -> None:
    log.append("step", "task.step_started", step, set={"steps": [*log.state["steps"], step]}, at=at)


def _step_ended(log: Log, at: float, step: dict[str, Any], outcome: str) -> None:
    still_open = [other for other in log.state["steps"] if other["id"] != step["id"]]
    data = {"id": step["id"], "name": step["name"], "outcome": outcome}
    log.append("step", "task.step_ended", data, set={"steps": still_open}, at=at)


_WRITERS: dict[str, Any] = {
    "progress": _progress,
    "log": _log,
    "diagnostic": _diagnostic,
    "metric": _metric,
    "step_started": _step_started,
    "step_ended": _step_ended,
}
