"""Server-sent events. The view checks rights and starts the response; the ASGI wrapper carries it on here."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.utils import translation

from taskevents.aside import logged
from taskevents.conf import options
from taskevents.fragments import render_closed_fragment
from taskevents.live import frames
from taskevents.live.hub import Hub
from taskevents.live.viewer import Delivery, Message, Send, Subscription, Viewer
from taskevents.log.cursors import Cursor
from taskevents.log.snapshots import Snapshot, apply

SCOPE_KEY = "taskevents.handover"
MAX_BYTES = 1024 * 1024
MAX_AGE = 55
_FRAGMENT_GAP = 0.1
_SEND_PATIENCE = 30
_LAST = {"type": "http.response.body", "body": b""}

Render = Callable[[dict[str, Any]], str]


@dataclass(frozen=True)
class Handover:
    task: UUID
    after: Cursor | None
    until: float
    render: Render | None  # Given when the client wants the rendered fragment.
    language: str | None
    assignee: str | None  # As on `Subscription`.


def fragment_message(html: str, ended: bool) -> str:
    lines = "".join(f"data: {line}\n" for line in re.split(r"\r\n|\r|\n", html))
    return f"{lines}\n{frames.SSE_END if ended else ''}"


class Stream(Viewer):
    def __init__(self, send: Send, handover: Handover) -> None:
        self.hub = Hub.current()
        super().__init__(send, self.hub.courier)
        self.hub.viewers.add(self)
        self.over = asyncio.Event()
        self.handover = handover
        self.sent = 0
        self.next_heartbeat = time.time() + options().HEARTBEAT

    def deliver(self, subscription: Subscription, delivery: Delivery) -> None:
        self.send(delivery.stream_message, delivery.ended)

    def send(self, message: Message, last: bool = False) -> None:
        self.push(message)
        self.sent += len(message["body"])
        if last or self.sent > MAX_BYTES:
            self.finish(_LAST)

    def say(self, text: str, last: bool = False) -> None:
        self.send(
            {"type": "http.response.body", "body": text.encode(errors="replace"), "more_body": True}, last
        )

    def refuse(self, subscription: Subscription, code: str, detail: str, **details: Any) -> None:
        self.hub.unsubscribe(subscription)
        self.finish(_LAST)  # The client reconnects, and the view tells it why.

    def turn_away(self) -> None:
        self.finish(_LAST)

    def finished(self) -> None:
        self.over.set()

    def tick(self, now: float) -> None:
        if now >= self.handover.until:
            self.finish(_LAST)
        elif now >= self.next_heartbeat:
            self.next_heartbeat = now + options().HEARTBEAT
            self.say(":\n\n")


class FragmentStream(Stream):
    """Sends the whole rendered state, at most ten times a second, so that each message replaces the last."""

    painting: asyncio.TimerHandle | None = None

    def deliver(self, subscription: Subscription, delivery: Delivery) -> None:
        reading, self.ended = delivery.reading, delivery.ended
        if isinstance(reading, Snapshot):
            self.snapshot = reading.as_dict() | {"state": dict(reading.state)}
            return self.paint()
        for body in reading.bodies:
            apply(self.snapshot["state"], json.loads(body))
        self.snapshot.update(seq=reading.cursor.seq, cursor=str(reading.cursor))
        self.painting = self.painting or asyncio.get_running_loop().call_later(_FRAGMENT_GAP, self.paint)

    def refuse(self, subscription: Subscription, code: str, detail: str, **details: Any) -> None:
        """htmx would keep the last card, which says that the task is waiting."""
        if subscription.assignee:
            with logged("rendering a fragment"), translation.override(self.handover.language):
                self.say(fragment_message(render_closed_fragment(details.get("prompts", ())), ended=True))
        super().refuse(subscription, code, detail)

    def paint(self) -> None:
        self.painting = None
        assert self.handover.render
        with logged("rendering a fragment"), translation.override(self.handover.language):
            self.say(fragment_message(self.handover.render(self.snapshot), self.ended), self.ended)


async def carry_on(handover: Handover, receive: Callable[[], Awaitable[Message]], send: Send) -> None:
    stream = (FragmentStream if handover.render else Stream)(send, handover)
    hub, subscription = stream.hub, Subscription(stream, handover.task, handover.after)
    subscription.assignee = handover.assignee
    hub.subscribe(subscription)
    # The request's body has been read, so the next message is the disconnect.
    waits = [asyncio.ensure_future(stream.over.wait()), asyncio.ensure_future(receive())]
    try:
        patience = handover.until - time.time() + _SEND_PATIENCE
        await asyncio.wait(waits, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        stream.abandon()
        hub.unsubscribe(subscription)
        hub.viewers.discard(stream)
