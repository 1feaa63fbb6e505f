"""Waiting on conditions, so that no test depends on how busy the machine is."""

import asyncio
import inspect
import time

TIMEOUT = 30


def wait_for(condition, timeout=TIMEOUT, *, interval=0.02, message=None):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, timeout, message or condition, value)
        time.sleep(interval)
    return value


async def await_for(condition, timeout=TIMEOUT, *, interval=0.02, message=None):
    """Like `wait_for`, without blocking the loop. The condition may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, timeout, message or condition, value)
        await asyncio.sleep(interval)


def _check(deadline, timeout, awaited, value):
    if time.monotonic() > deadline:
        raise AssertionError(f"Waited {timeout} s for {awaited}; the last value was {value!r}")
