"""One for each web process: reads each new event once, and hands it to everyone who watches.

Subscriptions that stand at the same cursor form a group, and a group moves as one. Catching up, live delivery
and a reset are all the same step: read what comes after the group's cursor.
"""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any
from uuid import UUID

from taskevents import publisher
from taskevents.aside import logger
from taskevents.exceptions import NotFound
from taskevents.live import authorization, doorbell
from taskevents.live.courier import Courier
from taskevents.live.inbox import EVERYONE, Inbox
from taskevents.live.lane import Database, Lane
from taskevents.live.viewer import Delivery, Subscription, Viewer
from taskevents.log import incidents, pages
from taskevents.log.cursors import Cursor
from taskevents.log.heads import heads

_PAGE_BYTES = 256 * 1024
_CHECK_WITH_PUSHES, _CHECK_WITHOUT, _CHECK_AT_LEAST = 1.0, 0.2, 1.5
_PUSH_PATIENCE = 1.0
_TICK = 0.5
_LINGER = 2.0
_REST_PER_READ = 3
_QUERY_PATIENCE = 30.0


class Topic:
    __slots__ = ("groups", "pushed", "rings", "subscribers")

    def __init__(self) -> None:
        self.groups: dict[Cursor | None, Group] = {}  # Without those that are being read for.
        self.subscribers = self.rings = self.pushed = 0


class Group:
    __slots__ = ("cursor", "live", "members", "task", "topic")

    def __init__(self, task: UUID, topic: Topic, cursor: Cursor | None) -> None:
        self.task, self.topic, self.cursor = task, topic, cursor
        self.members: set[Subscription] = set()
        self.live = False


class Hub:
    _running: dict[asyncio.AbstractEventLoop, Hub] = {}

    @classmethod
    def current(cls) -> Hub:
        """The running loop's hub. It stops soon unless it has `viewers`."""
        loop = asyncio.get_running_loop()
        if not (hub := cls._running.get(loop)):
            hub = cls._running[loop] = cls()
            # An empty context, or the hub would inherit the executor of the request that started it.
            hub._task = loop.create_task(hub._run(), context=Context())
        return hub

    def __init__(self) -> None:
        self.viewers: set[Viewer] = set()
        self.courier = Courier()
        self._task: asyncio.Task[None] | None = None
        self._topics: dict[UUID, Topic] = {}
        self._unpushed: dict[UUID, tuple[int, float]] = {}
        self._pushes_fail_until = 0.0
        self._checked = time.monotonic()
        self._layer = publisher.shared_layer_alias()
        # Three connections, so that neither a crowd catching up nor the timer delays live events.
        self._databases = live, backlog, _ = Database(), Database(), Database()
        self._live = Lane(partial(self._advance, live), 500)
        self._backlog = Lane(partial(self._advance, backlog), 100)
        self._gate = Lane(partial(authorization.admit_users, backlog, self.subscribe), 500)
        self._token_gate = Lane(partial(authorization.admit_tokens, backlog, self.subscribe), 500)

    def authorize(self, subscription: Subscription, user: str, expires: float) -> None:
        """Check the user's right to the task, then subscribe, or extend the subscription."""
        self._gate.add((subscription, user, expires))

    def authorize_token(self, subscription: Subscription) -> None:
        """Check that the subscription's token is not revoked, then subscribe, or carry on."""
        self._token_gate.add(subscription)

    def subscribe(self, subscription: Subscription) -> None:
        topic = self._topics.get(subscription.task) or self._topics.setdefault(subscription.task, Topic())
        topic.subscribers += 1
        group = Group(subscription.task, topic, subscription.cursor)
        subscription.group = group
        group.members.add(subscription)
        self._enqueue(self._place(group))

    def unsubscribe(self, subscription: Subscription) -> None:
        subscription.active = False
        subscription.viewer.parked.discard(subscription)
        self._detach(subscription)

    def resume(self, viewer: Viewer) -> None:
        viewer.paused = False
        while viewer.parked:
            self.subscribe(viewer.parked.pop())

    def ring(self, task: UUID, head: int) -> None:
        if self._unpushed and head >= self._unpushed.get(task, (0, 0))[0]:
            self._unpushed.pop(task, None)
        if topic := self._topics.get(task):
            topic.pushed = max(topic.pushed, head)
            self._wake(topic, head)

    def _wake(self, topic: Topic, head: int | None) -> None:
        topic.rings += 1
        for cursor, group in topic.groups.items():
            if not cursor or cursor.seq != head:
                self._enqueue(group)

    def _enqueue(self, group: Group) -> None:
        (self._live if group.live else self._backlog).add(group)

    def _place(self, group: Group) -> Group:
        """Put a group at its cursor, merged with any that is there."""
        there = group.topic.groups.setdefault(group.cursor, group)
        if there is not group:
            for subscription in group.members:
                subscription.group = there
            there.members |= group.members
            group.members = set()
        return there

    def _detach(self, subscription: Subscription) -> None:
        if not (group := subscription.group):
            return
        subscription.group = None
        group.members.discard(subscription)
        topic = group.topic
        if not group.members and topic.groups.get(group.cursor) is group:
            del topic.groups[group.cursor]
        topic.subscribers -= 1
        if not topic.subscribers:
            del self._topics[group.task]

    async def _advance(self, database: Database, queued: list[Group]) -> None:
        groups = {
            group: group.topic.rings for group in queued if group.topic.groups.get(group.cursor) is group
        }
        for group in groups:
            del group.topic.groups[group.cursor]
        if not groups:
            return
        places, asked = {(group.task, group.cursor) for group in groups}, time.monotonic()
        all_live = all(group.live for group in groups)
        try:
            readings = await database.call(pages.read_many, places, pages.DEFAULT_EVENTS, _PAGE_BYTES)
        except Exception:
            for group in groups:
                if group.members:
                    self._place(group)
            raise
        to_recheck = [
            subscription
            for group in groups
            if not group.live or authorization.may_close_prompt(readings[group.task, group.cursor])
            for subscription in group.members
        ]
        await authorization.recheck_assignees(database, to_recheck)
        started = time.monotonic()
        for group, rings in groups.items():
            reading = readings[group.task, group.cursor]
            self._deliver(group, reading)
            if group.members:
                group.live = not (isinstance(reading, pages.Page) and reading.more)
                placed = self._place(group)
                if not group.live or group.topic.rings != rings:
                    self._enqueue(placed)
        # The sends run now. A rest in proportion to the work makes a busy hub's next batch bigger.
        await asyncio.sleep(0)
        rest = time.monotonic() - started + (_REST_PER_READ * (started - asked) if all_live else 0)
        if rest > 0.002:
            await asyncio.sleep(min(rest, 0.05))

    def _deliver(self, group: Group, reading: pages.Reading) -> None:
        if isinstance(reading, NotFound):
            for subscription in list(group.members):
                subscription.viewer.refuse(subscription, "not_found", str(reading))
            return
        delivery = Delivery(reading)
        group.cursor = delivery.cursor
        for subscription in list(group.members):
            viewer = subscription.viewer
            if viewer.paused:
                self._detach(subscription)
                viewer.parked.add(subscription)
            elif not (delivery.empty and subscription.answered):
                subscription.cursor, subscription.answered = delivery.cursor, True
                viewer.deliver(subscription, delivery)

    async def _check_heads(self, database: Database) -> None:
        """Finds what no push announced: a lost last event, a dead worker, a deleted task."""
        inbox = Inbox()
        while True:
            started = time.monotonic()
            with suppress(Exception):  # Database has logged it.
                self._compare(dict(self._topics), await database.call(heads, list(self._topics)))
                self._checked = time.monotonic()
                if listening := [viewer for viewer in self.viewers if viewer.inbox_of]:
                    changed = await database.call(inbox.changed_users)
                    for viewer in listening:
                        if viewer.inbox_of in changed or EVERYONE in changed:
                            viewer.nudge()
                await database.call(incidents.flush)
            now = time.monotonic()
            interval = _CHECK_WITH_PUSHES if self._layer and now > self._pushes_fail_until else _CHECK_WITHOUT
            await asyncio.sleep(min(max(interval, (now - started) * 10), _CHECK_AT_LEAST))

    def _compare(self, topics: dict[UUID, Topic], found: dict[UUID, Any]) -> None:
        now = time.monotonic()
        for task, (seq, since) in list(self._unpushed.items()):
            if now - since > _PUSH_PATIENCE:
                del self._unpushed[task]
                incidents.note(task, "unpushed", seq)
                self._pushes_fail_until = now + 10
        for task, topic in topics.items():
            head = found.get(task)
            if head is None or head.overdue or any(cursor != head[:2] for cursor in topic.groups):
                missed = head and any(
                    g.live and g.cursor and g.cursor.seq < head.seq for g in topic.groups.values()
                )
                if self._layer and head and missed and topic.pushed < head.seq:
                    self._unpushed.setdefault(task, (head.seq, now))
                self._wake(topic, None)

    def _give_up(self) -> None:
        """Heartbeats would say that all is well, and after a failover a connection can hang for minutes."""
        logger.warning("The hub gets no answer from the database, so its viewers are told to reconnect.")
        for viewer in list(self.viewers):
            viewer.turn_away()

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()

        def ring_from_thread(task: UUID, head: int) -> None:
            if task in self._topics:
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(self.ring, task, head)

        parts = [
            self._live.run(),
            self._backlog.run(),
            self._gate.run(),
            self._token_gate.run(),
            self._check_heads(self._databases[2]),
        ]
        if self._layer:
            parts.append(doorbell.listen(self._layer, self.ring))
        running = [loop.create_task(part) for part in parts]
        publisher.local_hubs.add(ring_from_thread)
        try:
            watched = time.monotonic()
            while self.viewers or self._unpushed or time.monotonic() - watched < _LINGER:
                heard = min(self._checked, *(each.busy_since for each in self._databases))
                if time.monotonic() - heard > _QUERY_PATIENCE:
                    return self._give_up()
                now = time.time()
                for viewer in list(self.viewers):
                    viewer.tick(now)
                watched = time.monotonic() if self.viewers else watched
                await asyncio.sleep(_TICK)
        finally:
            del self._running[loop]
            publisher.local_hubs.discard(ring_from_thread)
            for part in running:
                part.cancel()
            for database in self._databases:
                database.close()
            await asyncio.wait(running)
