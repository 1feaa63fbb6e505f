"""The wire format. Events are stored as JSON, so a frame is a join."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from uuid import UUID

from taskevents.log.cursors import Cursor
from taskevents.log.pages import Page
from taskevents.log.snapshots import Snapshot
from taskevents.payloads import encode

MAX_FRAME_BYTES = 512 * 1024  # daphne refuses to send more than 1 MiB.
SSE_END = "event: end\ndata: end\n\n"


def events(task_id: UUID, bodies: list[str]) -> str:
    return f'{{"op":"events","task":"{task_id}","events":[{",".join(bodies)}]}}'


def snapshot(taken: Snapshot) -> str:
    return encode({"op": "snapshot", **taken.as_dict()})


def error(code: str, detail: str, task: object = None, **details: Any) -> str:
    return encode(
        {"op": "error", **({"task": str(task)} if task else {}), "code": code, "detail": detail} | details
    )


def heartbeat(number: int, heads: dict[UUID, int]) -> str:
    return encode({"op": "heartbeat", "n": number, "heads": {str(task): seq for task, seq in heads.items()}})


def for_socket(reading: Page | Snapshot) -> Iterator[str]:
    if isinstance(reading, Snapshot):
        frame = snapshot(reading)
        if len(frame) > MAX_FRAME_BYTES:
            frame = encode({"op": "snapshot"} | {k: v for k, v in reading.as_dict().items() if k != "state"})
        yield frame
        return
    first = size = 0
    for index, body in enumerate(reading.bodies):
        if (size := size + len(body) + 1) > MAX_FRAME_BYTES:
            yield events(reading.task, reading.bodies[first:index])
            first, size = index, len(body) + 1
    yield events(reading.task, reading.bodies[first:])


def for_stream(reading: Page | Snapshot) -> str:
    if isinstance(reading, Snapshot):
        messages = [f"id: {reading.cursor}\ndata: {snapshot(reading)}\n\n"]
    else:
        numbered = enumerate(reading.bodies, reading.cursor.seq - len(reading.bodies) + 1)
        messages = [f"id: {Cursor.of(seq, body)}\ndata: {body}\n\n" for seq, body in numbered]
    return "".join(messages) + (SSE_END if reading.ended else "")
