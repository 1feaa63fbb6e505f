"""Writes the viewers' outboxes. One asyncio task serves them all, which saves waking one for each."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context

Errand = Callable[[asyncio.Task[None]], Awaitable[None]]  # Given the task that runs it.


class Courier:
    """An errand that blocks keeps its task, and a new task takes the rest, so it delays no other."""

    def __init__(self) -> None:
        self._errands: deque[Errand] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_its_way = False

    def add(self, errand: Errand) -> None:
        self._errands.append(errand)
        if not self._on_its_way:
            self._start_if_needed()

    def _start_if_needed(self) -> None:
        self._on_its_way = bool(self._errands)
        if self._errands:
            loop = asyncio.get_running_loop()
            task = loop.create_task(self._run(), context=Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            loop.call_soon(self._start_if_needed)  # Runs as soon as that task has finished or blocked.

    async def _run(self) -> None:
        task = asyncio.current_task()
        assert task
        while self._errands:
            await self._errands.popleft()(task)
