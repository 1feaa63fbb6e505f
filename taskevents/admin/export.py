"""A timeline as JSON Lines: the task, its events and gaps in order, and then its incidents."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from taskevents import access
from taskevents.admin import events, pages
from taskevents.clock import as_iso
from taskevents.log import audit
from taskevents.models import Incident, Task, database
from taskevents.payloads import encode


def response(request: HttpRequest, task: Task) -> StreamingHttpResponse:
    chunks = _chunks(task, access.has_permission(request.user, "view_diagnostics"))
    return StreamingHttpResponse(
        # Under ASGI, Django would read a sync iterator to its end before it sent anything.
        _one_by_one(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type="application/jsonl",
        headers={"Content-Disposition": f'attachment; filename="task-{task.id}.jsonl"'},
    )


async def _one_by_one(chunks: Iterator[str]) -> AsyncIterator[str]:
    while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
        yield chunk


def _chunks(task: Task, diagnostics: bool) -> Iterator[str]:
    yield _line({"task": str(task.id), "name": task.name, "head": task.head, "state": task.state})
    last = 0
    for page in audit.stored(task.id, "body", "type", "by", "diagnostics"):
        lines, names = [], pages.user_names({row[3] for row in page})
        for seq, body, type, by, private in page:
            if seq > task.head:
                break
            if seq > last + 1:
                lines.append(_gap(task, last + 1, seq - 1))
            last, more = seq, {}
            if by is not None:
                more["by"] = names[by]
            if private and type in events.WITH_REASON:
                more["reason"] = private
            elif private and diagnostics:
                more["diagnostics"] = private
            lines.append(f"{body[:-1]},{_line(more)[1:]}" if more else f"{body}\n")
        yield "".join(lines)
        if page and page[-1][0] >= task.head:
            break
    if last < task.head:
        yield _gap(task, last + 1, task.head)
    for found in (
        Incident.objects.using(database()).filter(task=task.id).exclude(kind="missing").order_by("seq")
    ):
        counted = {"count": found.count, "detail": found.detail, "last_at": as_iso(found.last_at.timestamp())}
        yield _line({"incident": found.kind, "near": found.seq} | counted)


def _gap(task: Task, first: int, last: int) -> str:
    pruned = Task.objects.using(database()).filter(pk=task.id, pruned=True).exists()  # Perhaps just now.
    return _line({"gap": "pruned" if pruned else "missing", "first": first, "last": last})


def _line(value: dict[str, Any]) -> str:
    return encode(value) + "\n"
