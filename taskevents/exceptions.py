from __future__ import annotations

from datetime import timedelta
from typing import Any

__all__ = [
    "BadArguments", "Busy", "Cancelled", "ChildFailed", "Conflict", "Failure", "Finished", "Gap",
    "InvalidPayload", "NotFound", "Retry", "Superseded", "Suspended", "TaskError",
]  # fmt: skip


class TaskError(BaseException):
    """The base of everything that taskevents raises. All but the stops are also an `Exception`."""


class CallError(TaskError, Exception):
    """The base of the ordinary errors."""


class Stop(TaskError):
    """Unwinds a run. Like `asyncio.CancelledError`, it passes through `except Exception`."""

    run_id: int | None = None  # The `id()` of the run that raised it.

    def belongs_to(self, run: object) -> bool:
        """One that the job raised itself belongs to the innermost run."""
        return self.run_id in (None, id(run))


class NotFound(CallError):
    """There is no such task or prompt."""


class Finished(CallError):
    """The task has ended, so nothing more can be written to it."""


class Busy(CallError):
    """The task can't be claimed now. Try again in `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Superseded(Stop):
    """This attempt no longer holds the task: it was replaced, or the task failed or was deleted."""


class Cancelled(Stop):
    """Someone cancelled the task."""


class Suspended(Stop):
    """The job is giving up its worker to wait. It will run again from the top."""


class Conflict(CallError):
    """The write disagrees with an earlier one, which stands."""


class InvalidPayload(CallError, ValueError):
    """A value can't be stored. Nothing was written."""


class BadArguments(InvalidPayload, TypeError):
    """The arguments don't fit the job's signature. No task was made."""


class ReplayError(InvalidPayload):
    """The job's calls don't match its stored results. Another attempt can't help, so none is made."""


class Gap(CallError):
    """The history after a cursor is gone. Carry on from `snapshot`."""

    def __init__(self, message: str, snapshot: Any = None) -> None:
        super().__init__(message)
        self.snapshot = snapshot


class Failure(CallError):
    """Raise this to fail the task, without a retry, with a message that viewers see."""


class ChildFailed(Failure):
    """Some children of a `map` failed or were cancelled. `results` has None in their places."""

    def __init__(self, message: str, failed: Any = (), results: Any = ()) -> None:
        super().__init__(message)
        self.failed = list(failed)
        self.results = list(results)


class Retry(CallError):
    """Raise this to release the task for another attempt, without using one of `max_attempts`."""

    def __init__(self, after: float | timedelta = 0) -> None:
        super().__init__(after)
        self.after = after.total_seconds() if isinstance(after, timedelta) else after
        if not isinstance(self.after, int | float) or not 0 <= self.after <= 365 * 86_400:
            raise InvalidPayload(f"after must be from 0 seconds to a year, not {after!r:.60}.")


def leaves(error: BaseException | None) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in leaves(member)]
    return [error] if error else []


def is_time_limit(error: BaseException) -> bool:
    """Celery and RQ raise their time limits at any line, so a handler that swallows errors lets these by."""
    return type(error).__name__ in {"SoftTimeLimitExceeded", "JobTimeoutException"}
