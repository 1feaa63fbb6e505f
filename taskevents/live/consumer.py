"""The WebSocket endpoint. It never reads cookies: a ticket or a token says what a socket may see."""

from __future__ import annotations

import json
import random
import time
from typing import Any
from uuid import UUID

from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer

from taskevents import access, payloads, tokens
from taskevents.conf import options
from taskevents.exceptions import InvalidPayload, NotFound
from taskevents.live import frames
from taskevents.live.hub import Hub
from taskevents.live.viewer import Delivery, Send, Subscription, Viewer
from taskevents.log import incidents
from taskevents.log.cursors import Cursor

MAX_FRAME_CHARS = 4096
MAX_SUBSCRIPTIONS = 500
FRAMES_PER_SECOND, FRAME_BURST = 100, 1500
MAX_UNAUTHENTICATED = 10
WINDOW = 1024 * 1024
_HEARTBEAT_BYTES = 128 * 1024


class Socket(Viewer):
    def __init__(self, send: Send) -> None:
        self.hub = Hub.current()
        super().__init__(send, self.hub.courier)
        self.hub.viewers.add(self)
        self.subscriptions: dict[UUID, Subscription] = {}
        self.user, self.user_expires = "", 0.0
        self.sent = self.acknowledged = self.sent_at_heartbeat = 0
        self.heartbeats: dict[int, int] = {}  # Unacknowledged, with the bytes sent before each.
        now = time.time()
        self.next_heartbeat = now + options().HEARTBEAT
        self.vouched_at = self.allowance_at = now
        self.next_check = 0.0
        self.next_token_check = now + options().TICKET_AGE / 2
        self.allowance: float = FRAME_BURST

    def receive(self, text: str | bytes) -> None:
        now = time.time()
        refill = max(now - self.allowance_at, 0) * FRAMES_PER_SECOND
        self.allowance, self.allowance_at, self.next_check = (
            min(self.allowance + refill, FRAME_BURST) - 1,
            now,
            0,
        )
        if self.allowance < 0:
            return self.close(4429, "limit", f"A socket may send {FRAMES_PER_SECOND} frames a second.")
        if len(text) > MAX_FRAME_CHARS:
            return self.close(4413, "too_large", f"A frame may have {MAX_FRAME_CHARS} characters.")
        try:
            frame: Any = json.loads(text) if isinstance(text, str) else None
        except ValueError, RecursionError:
            frame = None
        match frame:
            case {"op": "ack"}:
                self.acknowledge(frame.get("n"))
            case {"op": "auth"}:
                self.authenticate(frame.get("ticket"))
            case {"op": "subscribe" | "unsubscribe" as op}:
                try:
                    task = payloads.task_id(frame.get("task"))
                except NotFound as error:
                    return self.say(frames.error("not_found", str(error), str(frame.get("task"))[:60]))
                previous = self.drop(task)
                if op == "subscribe":
                    self.subscribe(task, frame.get("after"), frame.get("token"), previous)
            case {"op": "inbox"} if self.user_expires > now:
                self.inbox_of = self.user
                self.nudge()
            case {"op": "inbox"}:
                self.say(frames.error("unauthenticated", "Send a ticket first."))
            case _:
                ops = "auth, subscribe, unsubscribe, ack or inbox"
                self.say(frames.error("invalid", f'A frame is a JSON object, as text, whose "op" is {ops}.'))

    def authenticate(self, ticket: Any) -> None:
        user, expires, *_ = tokens.unsign("ticket", ticket)
        if expires <= time.time():
            return self.say(frames.error("unauthenticated", "The ticket is not valid, or has expired."))
        self.user, self.user_expires = user, expires
        self.inbox_of = self.inbox_of and user
        for subscription in self.subscriptions.values():
            if not subscription.token:
                self.hub.authorize(subscription, user, expires)

    def subscribe(self, task: UUID, after: Any, token: Any, previous: Subscription | None) -> None:
        try:
            cursor = None if after is None else Cursor.parse(after)
        except InvalidPayload as error:
            return self.say(frames.error("invalid", str(error), task))
        if len(self.subscriptions) >= MAX_SUBSCRIPTIONS:
            return self.say(frames.error("limit", f"A socket may watch {MAX_SUBSCRIPTIONS} tasks.", task))
        subscription = self.subscriptions[task] = Subscription(self, task, cursor)
        credential = tokens.read_token(token, task)
        if credential and credential.expires > time.time():
            subscription.token = credential
            self.hub.authorize_token(subscription)
        elif token or self.user_expires > time.time():
            self.reject_token(subscription, "token_expired" if credential else "not_found")
        else:
            self.refuse(subscription, "unauthenticated", "Send a ticket first, or a token with the task.")
        if not subscription.active:
            return
        sent = previous and previous.answered and previous.token == subscription.token and previous.cursor
        if cursor and sent and cursor.seq < sent.seq:
            incidents.note(task, "replayed", cursor.seq + 1)

    def drop(self, task: UUID) -> Subscription | None:
        if subscription := self.subscriptions.pop(task, None):
            self.hub.unsubscribe(subscription)
        return subscription

    def acknowledge(self, number: Any) -> None:
        if type(number) is int and number in self.heartbeats:
            self.acknowledged = self.heartbeats[number]
            self.heartbeats = {n: sent for n, sent in self.heartbeats.items() if sent > self.acknowledged}
            self.allowance += 1
            if self.paused and not self.closing and self.sent - self.acknowledged < WINDOW:
                self.hub.resume(self)

    def deliver(self, subscription: Subscription, delivery: Delivery) -> None:
        for message in delivery.socket_messages:
            self.sent += len(message["text"])
            self.push(message)
        if delivery.ended or self.sent - self.sent_at_heartbeat > _HEARTBEAT_BYTES:
            self.heartbeat()
            self.paused = self.closing or self.sent - self.acknowledged >= WINDOW
        if delivery.ended:
            self.drop(subscription.task)

    def refuse(self, subscription: Subscription, code: str, detail: str, **details: Any) -> None:
        self.drop(subscription.task)
        self.say(frames.error(code, detail, subscription.task, **details))

    def reject_token(self, subscription: Subscription, code: str) -> None:
        """The socket's user may have a right of their own."""
        if self.user_expires > time.time():
            subscription.token, subscription.lapsed = None, code == "token_expired"
            self.hub.authorize(subscription, self.user, self.user_expires)
        else:
            self.refuse(subscription, **access.describe_refusal(subscription.task, code))

    def turn_away(self) -> None:
        self.close(4500, "unavailable", "The server has failed. Connect again.")

    def nudge(self) -> None:
        if self.user_expires > time.time():
            self.say('{"op":"inbox"}')

    def heartbeat(self) -> None:
        # Unguessable, so that a client which does not read can't acknowledge and fill the server's buffers.
        number = random.getrandbits(40)
        heads = {
            task: sub.cursor.seq for task, sub in self.subscriptions.items() if sub.answered and sub.cursor
        }
        self.say(frames.heartbeat(number, heads))
        self.heartbeats[number] = self.sent_at_heartbeat = self.sent

    def say(self, frame: str) -> None:
        self.sent += len(frame)
        self.push({"type": "websocket.send", "text": frame})
        if self.sent - self.acknowledged > 4 * WINDOW:
            self.finish({"type": "websocket.close", "code": 4429})

    def close(self, close_code: int, code: str, detail: str) -> None:
        self.say(frames.error(code, detail))
        self.finish({"type": "websocket.close", "code": close_code})

    def tick(self, now: float) -> None:
        if now < self.next_check:
            return
        for subscription in [sub for sub in self.subscriptions.values() if 0 < sub.expires <= now]:
            code, kind = ("token_expired", "token") if subscription.token else ("unauthenticated", "ticket")
            self.refuse(subscription, code, f"The {kind} has expired.")
        if self.subscriptions or self.user_expires > now:
            self.vouched_at = now
        elif now - self.vouched_at > MAX_UNAUTHENTICATED:
            self.close(4401, "unauthenticated", f"No ticket or token came for {MAX_UNAUTHENTICATED} seconds.")
        if now >= self.next_token_check:  # A token may have been revoked.
            self.next_token_check = now + options().TICKET_AGE / 2
            for subscription in self.subscriptions.values():
                if subscription.token:
                    self.hub.authorize_token(subscription)
        if now >= self.next_heartbeat:
            self.next_heartbeat = now + options().HEARTBEAT
            self.heartbeat()
        self.next_check = min(
            [
                now + 5,
                self.next_heartbeat,
                self.next_token_check,
                *(sub.expires for sub in self.subscriptions.values()),
            ]
        )

    def leave(self) -> None:
        self.abandon()
        for task in list(self.subscriptions):
            self.drop(task)
        self.hub.viewers.discard(self)


class TaskConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = "taskevents.none"  # No layer has this name: the hub holds the only channel.

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self.socket: Socket | None = None
        try:
            await super().__call__(scope, receive, send)
        finally:  # Channels skips disconnect() after an error or a cancellation.
            if self.socket:
                self.socket.leave()

    async def dispatch(self, message: Any) -> None:
        # The stock one hops to a thread that the whole process shares, to tidy connections that we don't use.
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        await self.accept()
        self.socket = Socket(self.base_send)

    async def websocket_receive(self, message: Any) -> None:
        if self.socket and not self.socket.closing:
            self.socket.receive(message.get("text") or message.get("bytes") or "")

    async def websocket_disconnect(self, message: Any) -> None:
        raise StopConsumer
