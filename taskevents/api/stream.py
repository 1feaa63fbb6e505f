"""The SSE endpoint: a DRF view, so that the site's middleware and authentication apply."""

from __future__ import annotations

import random
import time
from collections.abc import AsyncIterator
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.translation import get_language
from rest_framework.request import Request

from taskevents import access, tokens
from taskevents.api.base import Endpoint
from taskevents.api.views import admit, get_token
from taskevents.aside import logger
from taskevents.conf import options
from taskevents.exceptions import InvalidPayload
from taskevents.fragments import render_closed_fragment, render_fragment
from taskevents.live import frames, stream
from taskevents.log import pages
from taskevents.log.cursors import Cursor
from taskevents.log.heads import heads
from taskevents.log.locking import missing
from taskevents.log.snapshots import snapshot
from taskevents.models import is_signed_in

_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-store, no-transform",
    "Content-Encoding": "identity",  # Keeps GZipMiddleware, which would buffer, away.
    "X-Accel-Buffering": "no",
}


def _retry(milliseconds: int) -> str:
    return f"retry: {random.randint(milliseconds // 2, milliseconds)}\n\n"


async def _opening() -> AsyncIterator[str]:
    yield _retry(1000)


class StreamView(Endpoint):
    def get(self, request: Request, task: str) -> HttpResponseBase:
        if (wanted := request.query_params.get("format", "json").strip().lower()) not in ("json", "html"):
            raise InvalidPayload(f"format must be json or html, not {wanted!r:.60}.")
        try:
            task_id = admit(request, task)
        except access.PromptClosed as closed:
            if wanted != "html":
                raise
            body = stream.fragment_message(render_closed_fragment(closed.prompts), ended=True)
            return HttpResponse(body, headers=_HEADERS)
        resumed = request.headers.get("Last-Event-ID")
        given = resumed or request.query_params.get("after")
        after = Cursor.parse(given) if given and wanted == "json" else None
        if not (head := heads([task_id]).get(task_id)):
            raise missing(task_id)
        if head.ended and after in (head.cursor, Cursor(head.seq)):
            # Only a 204 stops an EventSource. It resumes from the last id, so it needs one first.
            ending = f"id: {head.cursor}\n{frames.SSE_END}"
            return HttpResponse(status=204) if resumed else HttpResponse(ending, headers=_HEADERS)

        handovers = getattr(request._request, "scope", {}).get(stream.SCOPE_KEY)
        if handovers is not None and request.method == "GET":
            until = time.time() + min(stream.MAX_AGE, options().TICKET_AGE)
            if (
                credential := tokens.read_token(get_token(request), task_id)
            ) and credential.expires > time.time():
                until = min(until, credential.expires)
            user, assignee = request.user, None
            if is_signed_in(user) and access.find_assigned_tasks({user: [task_id]})[user]:
                is_token_valid = tokens.check_tokens({task_id: get_token(request)})[task_id] is None
                assignee = None if is_token_valid else str(user.pk)
            render = render_fragment if wanted == "html" else None
            handovers.append(stream.Handover(task_id, after, until, render, get_language(), assignee))
            return StreamingHttpResponse(_opening(), headers=_HEADERS)

        if wanted == "html":
            taken = snapshot(task_id)
            body = _retry(1000) + stream.fragment_message(render_fragment(taken.as_dict()), taken.ended)
        else:
            reading = pages.read(task_id, after, pages.MAX_EVENTS)
            more = isinstance(reading, pages.Page) and reading.more
            body = _retry(20 if more else 1000) + frames.for_stream(reading)
        return HttpResponse(body.encode(errors="replace"), headers=_HEADERS)

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, OperationalError | InterfaceError):
            logger.warning("A stream was put off, because the database failed: %r", exc)
            # Any status but 200 stops EventSource for good.
            return HttpResponse(_retry(3000), headers=_HEADERS)
        return super().handle_exception(exc)
