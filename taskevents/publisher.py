"""The doorbell: tells the hubs which tasks have a new head. Losing a ring only costs time."""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from channels.layers import channel_layers
from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from taskevents.aside import under_gevent
from taskevents.conf import options

logger = logging.getLogger("taskevents")

GROUP = "taskevents"
_GAP = 0.02  # Between sends, so that a busy worker rings once for many events.
_SEND_TIMEOUT = 2.0
_BACKOFF = 1.0

# Hubs in this process are rung directly, which is also all that the in-memory layer could do.
local_hubs: set[Callable[[UUID, int], None]] = set()


def shared_layer_alias() -> str | None:
    """The channel layer to ring through, if there is one that crosses processes."""
    alias = options().CHANNEL_LAYER
    backend = getattr(settings, "CHANNEL_LAYERS", {}).get(alias, {}).get("BACKEND", "")
    return alias if backend and not backend.endswith(".InMemoryChannelLayer") else None


class _Sender:
    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.rings: deque[tuple[UUID, int]] = deque(maxlen=100_000)
        self.awake = True
        self.failing = False
        self.stopped = False
        self.wake = asyncio.Event()
        self.loop: asyncio.AbstractEventLoop | None = None
        if under_gevent():  # The loop needs a real thread.
            self.pool = sys.modules["gevent"].get_hub().threadpool
            self.pool.spawn(self._run)
        else:
            threading.Thread(target=self._run, name="taskevents-publisher", daemon=True).start()

    def ring(self, task: UUID, head: int) -> None:
        self.rings.append((task, head))
        if not self.awake:
            self.rouse()

    def rouse(self) -> None:
        self.awake = True
        if self.loop:
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self.wake.set)

    def _run(self) -> None:
        asyncio.run(self._send_until_stopped())

    async def _send_until_stopped(self) -> None:
        self.loop = asyncio.get_running_loop()
        layer = channel_layers.make_backend(self.alias)
        while not self.stopped:
            self.awake = False  # Before the look at the queue, so that no ring falls between the two.
            if not self.rings:
                await self.wake.wait()
                self.wake.clear()
                continue
            self.awake = True
            heads = dict(self.rings.popleft() for _ in range(len(self.rings)))
            message = {"type": "taskevents.ring", "heads": {task.hex: head for task, head in heads.items()}}
            try:
                async with asyncio.timeout(_SEND_TIMEOUT):
                    await layer.group_send(GROUP, message)
                self.failing = False
            except Exception as error:
                if not self.failing:
                    logger.warning(
                        "Pushes are not going out (%r); viewers will lag by up to a second.", error
                    )
                self.failing = True
            await asyncio.sleep(_BACKOFF if self.failing else _GAP)


_sender: _Sender | None = None
_starting = threading.Lock()


def ring(task: UUID, head: int) -> None:
    """Never blocks and never raises."""
    global _sender
    for hub in tuple(local_hubs):
        hub(task, head)
    if _sender is None and (alias := shared_layer_alias()):
        with _starting:
            _sender = _sender or _Sender(alias)
    if sender := _sender:
        sender.ring(task, head)


@atexit.register
def drain(patience: float = 0.25) -> None:
    """Give unsent rings a moment to leave, before a process that skips its threads exits."""
    deadline = time.monotonic() + patience
    while (
        _sender and (_sender.rings or _sender.awake) and not _sender.failing and time.monotonic() < deadline
    ):
        time.sleep(0.002)


def _forget_parent() -> None:
    global _sender, _starting
    _sender, _starting = None, threading.Lock()
    local_hubs.clear()


os.register_at_fork(after_in_child=_forget_parent)


@receiver(setting_changed)
def _restart(setting: str, **_: Any) -> None:
    global _sender
    if setting in ("CHANNEL_LAYERS", "TASKEVENTS") and _sender:
        _sender.stopped = True
        _sender.rouse()
        _sender = None
