"""Reading a task's events from Python."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async

from taskevents import payloads
from taskevents.exceptions import Gap
from taskevents.log import pages
from taskevents.log.cursors import Cursor
from taskevents.log.snapshots import Snapshot
from taskevents.models import Event, database

_PUBLIC_COLUMNS = ("task_id", "seq", "type", "attempt", "body")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25


class _Reader:
    def __init__(self, task: Any, after: Any, *, live: bool) -> None:
        self.task_id = payloads.task_id(task)
        self.cursor = Cursor.parse(after)
        self.live = live
        self.done = False
        self.pause = 0.0

    def next_page(self) -> list[Event]:
        page = pages.read(self.task_id, self.cursor)
        if isinstance(page, Snapshot):
            raise Gap(f"The history of task {self.task_id} after {self.cursor.seq} is {page.reason}.", page)
        self.cursor = page.cursor
        self.done = page.ended if self.live else not page.more
        idle = min(self.pause * 2, _LONGEST_PAUSE) if not page.bodies else 0
        self.pause = 0 if page.more or self.done else max(idle, _SHORTEST_PAUSE)
        alias = database()
        return [_event(alias, self.task_id, body) for body in page.bodies]

    def __iter__(self) -> Iterator[Event]:
        while not self.done:
            yield from self.next_page()
            time.sleep(self.pause)

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not self.done:
            for event in await sync_to_async(self.next_page)():
                yield event
            await asyncio.sleep(self.pause)


def _event(alias: str, task_id: UUID, body: str) -> Event:
    parsed = json.loads(body)
    event = Event.from_db(
        alias, _PUBLIC_COLUMNS, (task_id, parsed["seq"], parsed["type"], parsed["attempt"], body)
    )
    event._parsed = parsed
    return event


def replay(task: Any, after: Any = 0) -> Iterator[Event]:
    """The events after a cursor, in order. Raises `Gap` where history is gone."""
    return iter(_Reader(task, after, live=False))


def follow(task: Any, after: Any = 0) -> Iterator[Event]:
    """As `replay`, and then each new event until the ending."""
    return iter(_Reader(task, after, live=True))


def areplay(task: Any, after: Any = 0) -> AsyncIterator[Event]:
    return aiter(_Reader(task, after, live=False))


def afollow(task: Any, after: Any = 0) -> AsyncIterator[Event]:
    return aiter(_Reader(task, after, live=True))
