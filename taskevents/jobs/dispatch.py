"""Sending a task's id to the site's queue."""

from __future__ import annotations

import time
from contextlib import suppress
from importlib import import_module
from typing import Any, Protocol, cast
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.dispatch import receiver

from taskevents.aside import hurried, later, logger
from taskevents.conf import options
from taskevents.exceptions import NotFound, is_time_limit
from taskevents.log import sql
from taskevents.log.append import Log
from taskevents.log.locking import Locked, locked
from taskevents.models import Event
from taskevents.signals import log_changed

_RETRY_AFTER = 3
_MAX_SKIPPED_REPEATS = 6  # By then repeats are an hour apart.

held = False  # Only `taskevents.testing` sets this.
_down_until = 0.0


class Adapter(Protocol):
    def check_queue(self, queue: str) -> None:
        """Raise if no message could ever be sent to this queue."""

    def send(self, task_id: str, queue: str, delay: float) -> None:
        """Have a worker call `delivery.deliver(task_id)`. A queue that can't wait drops a delayed one."""


def adapter() -> Adapter:
    backend = options().BACKEND
    try:
        return cast("Adapter", import_module(f"taskevents.jobs.on_{backend}"))
    except ImportError as error:
        raise ImproperlyConfigured(
            f"TASKEVENTS['BACKEND'] is {backend!r}, which needs {error.name}. "
            f"Run: pip install 'django-taskevents[{backend}]'"
        ) from error


@receiver(log_changed)
def _send_on_commit(log: Log, **_: Any) -> None:
    if "send" in log.duties and not held and not _is_behind_siblings(log):
        task_id, queue, delay = log.id, log.row.queue, max(log.ledger.not_before - log.now, 0)

        def send_now() -> None:
            send(task_id, queue, delay)

        log.after_commit(lambda: later(send_now) if hurried.get() else send_now())


def _is_behind_siblings(log: Log) -> bool:
    """While workers are getting through a map, the rest is queued, not lost, and repeats would swamp it."""
    repeat = log.ledger.sends - 1
    if not log.row.parent_id or log.row.attempt or log.ended or not 1 <= repeat <= _MAX_SKIPPED_REPEATS:
        return False
    counts = Event.objects.using(log.db.alias).filter(task=sql.from_db(log.row.parent_id), kind="children")
    if not (latest := counts.order_by("-seq").first()):
        return False
    moved = latest.as_dict()["set"].get("children", {}).keys() != {"pending"}
    # `at` is a worker's clock, which may be ahead of the database's.
    return bool(moved and abs(log.now - latest.at.timestamp()) < options().RESEND_AFTER * 2 ** (repeat - 1))


def send(task_id: UUID, queue: str, delay: float) -> None:
    global _down_until
    if time.monotonic() >= _down_until:  # Or each of a map's children would wait out the same dead broker.
        try:
            return adapter().send(str(task_id), queue, delay)
        except Exception as error:
            if is_time_limit(error):
                raise
            logger.exception("Task %s could not be sent to its queue. It will be sent again.", task_id)
            _down_until = time.monotonic() + _RETRY_AFTER
    with suppress(Locked, NotFound), locked(task_id, wait=False) as log:
        if "send" in log.ledger.timers and not delay:
            log.ledger.timers["send"], log.ledger.sends = log.now + _RETRY_AFTER, 0
