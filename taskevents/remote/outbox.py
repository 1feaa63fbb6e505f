"""Calls that the site has not accepted yet. Each keeps its number, so sending it again is harmless."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from taskevents import payloads
from taskevents.exceptions import TaskError
from taskevents.payloads import MAX_TEXT
from taskevents.worker.wire import MAX_CALLS

_BATCH_BYTES = 512 * 1024


@dataclass
class Call:
    fields: dict[str, Any]
    at: float = field(default_factory=time.time)
    accepted: bool = False
    refusal: TaskError | None = None


class Outbox:
    def __init__(self) -> None:
        self.accepted = 0
        self.calls: deque[Call] = deque()

    def add_reports(self, reports: Sequence[Any]) -> None:
        for kind, at, *values in reports:
            self.calls.extend(Call(fields, at) for fields in _calls(kind, values))

    def batch(self) -> list[dict[str, Any]]:
        batch: list[dict[str, Any]] = []
        room, now = _BATCH_BYTES, time.time()
        for call in islice(self.calls, MAX_CALLS):
            room -= len(payloads.encode(call.fields))
            if batch and room < 0:
                break
            batch.append(call.fields | {"ago": round(max(now - call.at, 0), 3)})
        return batch

    def accept(self, count: int) -> None:
        self.accepted += count
        for _ in range(count):
            self.calls.popleft().accepted = True

    def refuse(self, index: int, refusal: TaskError) -> None:
        """A note for operators takes the call's number, so that the calls behind it keep theirs."""
        call = self.calls[index]
        text = f"A {call.fields['call']} call was refused. {refusal}"
        call.refusal, call.fields = refusal, {"call": "diagnose", "text": text, "level": "warning"}


def _calls(kind: str, values: list[Any]) -> Iterator[dict[str, Any]]:
    match kind, values:
        case "progress", [current, total, message]:
            yield {"call": "progress", "current": current, "total": total, "message": message}
        case "text", [stream, parts]:
            for piece in _pieces("".join(parts)):
                yield {"call": "write", "text": piece, "stream": stream}
        case "log", [level, message]:
            for piece in _pieces(message):
                yield {"call": "log", "message": piece, "level": level}
        case "diagnostic", [level, text]:
            yield {"call": "diagnose", "text": text, "level": level}
        case "metric", [numbers]:
            yield {"call": "metric", "values": numbers}
        case "step_started", [step]:
            parent = step["parent"] and _own_part(step["parent"])
            yield {"call": kind, "name": step["name"], "id": _own_part(step["id"]), "parent": parent}
        case "step_ended", [step, outcome]:
            yield {"call": kind, "id": _own_part(step["id"]), "outcome": outcome}
        case _:
            raise AssertionError(f"No call carries a {kind} report.")


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + MAX_TEXT] for start in range(0, len(text) or 1, MAX_TEXT))


def _own_part(step_id: str) -> str:
    """The site puts the attempt's number back in front."""
    return step_id.partition(".")[2]
