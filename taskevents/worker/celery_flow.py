"""Celery steers a task by raising. A claim inside an existing Celery task must not take that for failure."""

from __future__ import annotations

import sys
from datetime import UTC, datetime
from typing import Any


def _current_task() -> Any:
    state = sys.modules.get("celery._state")
    return state and state.get_current_worker_task()


def is_redelivery() -> bool:
    """Celery publishes a retry before the old run unwinds, so the new one may find the task still held."""
    return bool((task := _current_task()) and task.request.retries)


def release_delay(error: BaseException) -> float | None:
    """In how many seconds Celery will run the task again because of this error, if it will."""
    if not (task := _current_task()):
        return None
    celery = sys.modules["celery.exceptions"]
    if isinstance(error, celery.Retry):
        when = error.when
        if isinstance(when, datetime):
            when = (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
        return max(float(when or 0), 0)
    if isinstance(error, celery.Ignore):  # Only `self.replace()` has something else take over.
        return 0 if str(error).startswith("Replaced") else None
    if isinstance(error, celery.Reject):
        return 0 if error.requeue else None
    limit = getattr(task, "retry_kwargs", {}).get("max_retries", task.max_retries)
    retried = isinstance(error, tuple(getattr(task, "autoretry_for", ())))
    exempt = isinstance(error, tuple(getattr(task, "dont_autoretry_for", ())))
    return 0 if retried and not exempt and (limit is None or task.request.retries < limit) else None
