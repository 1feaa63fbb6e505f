"""The hub's one channel on the layer."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from channels.layers import channel_layers

from taskevents.aside import logger
from taskevents.publisher import GROUP

_REJOIN_EVERY = 3  # A restarted or flushed Redis forgets its groups and tells nobody.
_TIMEOUT = 2


async def listen(alias: str, ring: Callable[[UUID, int], None]) -> None:
    """Runs until it is cancelled. The hub's timer makes up for whatever is missed here."""
    while True:
        try:
            layer = channel_layers.make_backend(alias)  # Private, so the site's traffic can't fill its queue.
            channel = await layer.new_channel()
            break
        except Exception as error:
            logger.warning("The channel layer can't be used (%r); viewers will lag by up to a second.", error)
            await asyncio.sleep(_REJOIN_EVERY)
    receiving = asyncio.create_task(_receive(layer, channel, ring))
    joining = asyncio.create_task(_keep_joining(layer, channel))
    try:
        await asyncio.wait([receiving, joining])
    finally:
        receiving.cancel()
        joining.cancel()
        await asyncio.wait([receiving, joining])
        await _briefly(layer.group_discard(GROUP, channel))
        # The pub/sub layer closes its connections in flush(), which on the core layer would wipe Redis.
        await _briefly(layer.flush() if "PubSub" in type(layer).__name__ else layer.close_pools())


async def _keep_joining(layer: Any, channel: str) -> None:
    while True:
        await _briefly(layer.group_add(GROUP, channel))
        await asyncio.sleep(_REJOIN_EVERY)


async def _briefly(call: Any) -> None:
    with suppress(Exception):
        async with asyncio.timeout(_TIMEOUT):
            await call


async def _receive(layer: Any, channel: str, ring: Callable[[UUID, int], None]) -> None:
    while True:
        started = time.monotonic()
        try:
            for task, head in (await layer.receive(channel))["heads"].items():
                ring(UUID(task), head)
        except Exception:
            # With redis-py 8's default socket timeout, an idle receive raises every five seconds.
            await asyncio.sleep(0 if time.monotonic() - started > 1 else 0.5)
