"""Errors from `once` functions that a job handled before it waited.

A job that resumes must take the branches that it took before, or it would call a primary provider after its
fallback has done the work. So those calls raise again, without running. After a failed attempt they do run.
"""

from typing import Any

from taskevents import exact
from taskevents.exceptions import TaskError, is_time_limit, leaves
from taskevents.log.append import Log
from taskevents.models import Saved

SLOT = "once_failures"

FailedCall = dict[str, Any]


class CancelledBefore(Exception):
    """The job cancelled this call before its wait, as a timeout does. It is expected to cancel it again."""

    def __init__(self, duration: float) -> None:
        self.duration = duration


def is_replayable(error: BaseException) -> bool:
    """Our own errors recur by themselves, and the others here concern the attempt, not the call."""
    return all(
        isinstance(leaf, Exception) and not (isinstance(leaf, TaskError) or is_time_limit(leaf))
        for leaf in leaves(error)
    )


def save_failures(log: Log, failures: list[FailedCall]) -> None:
    value = exact.dumps({"retries": log.state["retries"], "failures": failures}, "The errors of once()")
    Saved.objects.using(log.db.alias).update_or_create(task_id=log.id, slot=SLOT, defaults={"value": value})


def parse_failures(stored: str | None, retry_count: int) -> list[FailedCall]:
    """Nothing, if an attempt has failed since they were stored."""
    saved = exact.loads(stored) if stored else {}
    return list(saved["failures"]) if saved.get("retries") == retry_count else []
