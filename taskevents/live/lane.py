from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from django.db import connections

from taskevents.aside import logger, return_pooled_connections

T = TypeVar("T")
R = TypeVar("R")

RETRY_AFTER = 0.5


class Database:
    """One thread with one connection. Channels' shared thread would reconnect for every call."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "taskevents-hub")
        self._failing = False
        self.busy_since = math.inf

    def call(self, function: Callable[..., R], *args: Any) -> asyncio.Future[R]:
        return asyncio.get_running_loop().run_in_executor(self._executor, self._call, function, args)

    def _call(self, function: Callable[..., R], args: tuple[Any, ...]) -> R:
        self.busy_since = time.monotonic()
        try:
            result = function(*args)
        except Exception:
            if not self._failing:
                logger.exception("The hub could not read, and will keep trying.")
            self._failing = True
            connections.close_all()
            raise
        finally:
            self.busy_since = math.inf
        self._failing = False
        return_pooled_connections()
        return result

    def close(self) -> None:
        self._executor.submit(connections.close_all)
        self._executor.shutdown(wait=False)


class Lane[T]:
    """A queue without repeats, worked off in batches: whatever arrives during one batch makes the next."""

    def __init__(self, work: Callable[[list[T]], Awaitable[None]], batch: int) -> None:
        self._work = work
        self._batch = batch
        self._queued: dict[T, None] = {}
        self._wake = asyncio.Event()

    def add(self, item: T) -> None:
        self._queued[item] = None
        self._wake.set()

    async def run(self) -> None:
        while await self._wake.wait():
            batch = list(islice(self._queued, self._batch))
            for item in batch:
                del self._queued[item]
            if not self._queued:
                self._wake.clear()
            try:
                await self._work(batch)
            except Exception:
                await asyncio.sleep(RETRY_AFTER)
                for item in batch:
                    self.add(item)
