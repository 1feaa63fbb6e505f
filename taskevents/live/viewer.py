"""The hub's view of one connection."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any
from uuid import UUID

from taskevents.live import frames
from taskevents.live.courier import Courier
from taskevents.log.cursors import Cursor
from taskevents.log.pages import Page
from taskevents.log.snapshots import Snapshot
from taskevents.tokens import Credential

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]


class Delivery:
    """One reading, encoded at most once for each transport however many viewers get it."""

    def __init__(self, reading: Page | Snapshot) -> None:
        self.reading = reading
        self.cursor = reading.cursor if isinstance(reading, Page) else Cursor.parse(reading.cursor)
        self.ended = reading.ended
        self.empty = isinstance(reading, Page) and not reading.bodies

    @cached_property
    def socket_messages(self) -> list[Message]:
        return [{"type": "websocket.send", "text": frame} for frame in frames.for_socket(self.reading)]

    @cached_property
    def stream_message(self) -> Message:
        return {
            "type": "http.response.body",
            "body": frames.for_stream(self.reading).encode(),
            "more_body": True,
        }


class Subscription:
    __slots__ = (
        "active",
        "answered",
        "assignee",
        "cursor",
        "expires",
        "group",
        "lapsed",
        "task",
        "token",
        "viewer",
    )

    def __init__(self, viewer: Viewer, task: UUID, cursor: Cursor | None) -> None:
        self.viewer = viewer
        self.task = task
        self.cursor = cursor  # The last position sent.
        self.active = True
        self.answered = False
        self.expires = 0.0  # Until when the viewer is known to have the right; 0 before the first check.
        self.token: Credential | None = None
        self.assignee: str | None = None  # The user, if their right may end when a prompt closes.
        self.lapsed = False  # It came with a token that had expired.
        self.group: Any = None


class Viewer:
    """Has an outbox of its own, so that a connection that blocks delays no other."""

    def __init__(self, send: Send, courier: Courier) -> None:
        self.paused = False  # The hub then parks its subscriptions, which later catch up from the database.
        self.parked: set[Subscription] = set()
        self.inbox_of: str | None = None  # The user whose new tasks and prompts it wants to hear of.
        self.closing = False
        self._send = send
        self._courier = courier
        self._outbox: list[Message] = []
        self._sending: asyncio.Task[None] | None = None

    def deliver(self, subscription: Subscription, delivery: Delivery) -> None:
        raise NotImplementedError

    def refuse(self, subscription: Subscription, code: str, detail: str, **details: Any) -> None:
        raise NotImplementedError

    def reject_token(self, subscription: Subscription, code: str) -> None:
        raise NotImplementedError

    def turn_away(self) -> None:
        """The server has failed it. That may pass, so it is told to come back, not refused."""
        raise NotImplementedError

    def tick(self, now: float) -> None:
        """Called a few times a second."""

    def nudge(self) -> None:
        """The inbox has changed."""

    def push(self, message: Message) -> None:
        if self.closing:
            return
        if not self._outbox:
            self._courier.add(self._send_outbox)
        self._outbox.append(message)

    def finish(self, message: Message) -> None:
        self.push(message)
        self.closing = self.paused = True

    def finished(self) -> None:
        """The last message has gone, or the peer has."""

    def abandon(self) -> None:
        self.closing = self.paused = True
        self._outbox.clear()
        if self._sending:
            self._sending.cancel()

    async def _send_outbox(self, task: asyncio.Task[None]) -> None:
        outbox, self._sending = self._outbox, task
        try:
            while outbox:
                await self._send(outbox[0])  # It stays there meanwhile, so that no second sender starts.
                del outbox[0]
        except Exception:  # Each server has its own error for a peer that has left.
            self.closing = self.paused = True
            outbox.clear()
        self._sending = None
        if self.closing:
            self.finished()
