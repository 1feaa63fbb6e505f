"""Follow-up work that must not hold up a reader, such as talking to a broker that may be down."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from django.db import connections

from taskevents.exceptions import is_time_limit

logger = logging.getLogger("taskevents")

# True while a reader settles a task: whatever that sets off waits for no lock and no broker.
hurried = ContextVar("taskevents.hurried", default=False)


@contextmanager
def logged(doing: str, but: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """For work that a timer will repeat, and whose failure must not reach the caller."""
    try:
        yield
    except Exception as error:
        if is_time_limit(error) or isinstance(error, but):
            raise
        logger.exception("taskevents failed while %s.", doing)


def under_gevent() -> bool:
    """Whether threads are greenlets, where one running loop makes Django refuse the queries of them all."""
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def return_pooled_connections() -> None:
    """Our threads keep a connection between uses, unless it is one of the few in the site's pool."""
    for db in connections.all(initialized_only=True):
        if db.settings_dict["OPTIONS"].get("pool"):
            db.close()


def call_outside_loop[T](function: Callable[[], T]) -> T:
    """Django refuses a query on a thread that runs an event loop."""
    if not asyncio._get_running_loop():
        return function()
    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(function)
        executor.submit(connections.close_all)
        return result.result()


_Call = tuple[Callable[..., object], tuple[object, ...]]
_queued: set[_Call] = set()


def later(work: Callable[..., object], *args: object) -> None:
    """A call that is still waiting its turn is not queued twice."""
    if (call := (work, args)) not in _queued:
        _queued.add(call)
        _executor().submit(_run, call)


def _run(call: _Call) -> None:
    _queued.discard(call)
    work, args = call
    with logged("following up a change"):
        work(*args)
    connections.close_all()


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "taskevents-aside")


os.register_at_fork(after_in_child=_executor.cache_clear)
os.register_at_fork(after_in_child=_queued.clear)
