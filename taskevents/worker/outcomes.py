"""What the way that a `claim` block was left means for the task."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextlib import suppress

from taskevents import payloads
from taskevents.exceptions import (
    Cancelled,
    Failure,
    InvalidPayload,
    Retry,
    Suspended,
    is_time_limit,
)
from taskevents.log import lifecycle
from taskevents.log.append import Log
from taskevents.log.deletion import delete_rows
from taskevents.log.settle import apply_left_cancel
from taskevents.models import Saved, Task
from taskevents.worker import celery_flow, failures
from taskevents.worker.block import is_shutdown, split_errors
from taskevents.worker.run import Run

MAX_MESSAGE = 2000

# Given the errors and the number of failures, this one included: the seconds until a retry, or None for none.
Backoff = Callable[[list[BaseException], int], float | None]


def record(log: Log, run: Run, error: BaseException | None, backoff: Backoff | None) -> None:
    for call, result in run._replay.unsaved_results.values():
        call.save(log, result)
    if error or run._raised or run._awaited:  # Only completion wins over a cancel.
        apply_left_cancel(log)
    errors, cancelled = split_errors(run, error, run._raised)
    diagnostics = payloads.storable("".join(traceback.format_exception(error))) if errors else None
    if cancelled:
        lifecycle.cancel_now(log, diagnostics=diagnostics)
    elif run._awaited and not run._replay.errors:
        _suspend(log, run)
    elif error is None and not run._awaited:
        lifecycle.complete(log, None)
    elif failure := next((leaf for leaf in errors if isinstance(leaf, Failure)), None):
        message = str(failure)[:MAX_MESSAGE] or lifecycle.GENERIC_ERROR["message"]
        lifecycle.fail(log, {"code": "error", "message": message}, diagnostics)
    elif run._replay.errors:
        caught = next(iter(run._replay.errors.values()))
        diagnostics = diagnostics or payloads.storable("".join(traceback.format_exception(caught)))
        lifecycle.fail(log, lifecycle.GENERIC_ERROR, diagnostics)
    elif errors and None not in (delays := [_release_delay(leaf) for leaf in errors]):
        lifecycle.release(log, max(delay or 0 for delay in delays), diagnostics=diagnostics)
    elif log.row.cancel_requested and any(isinstance(leaf, Cancelled) for leaf in errors):
        lifecycle.cancel_now(log)  # An enclosing claim raised its cancel first.
    elif is_shutdown(errors):
        lifecycle.fail_attempt(log, lifecycle.WORKER_LOST, diagnostics)
    else:
        timed_out = any(map(is_time_limit, errors))
        shown = lifecycle.TIMED_OUT if timed_out else lifecycle.GENERIC_ERROR
        delay = backoff(errors, _count_failures(log) + 1) if backoff and not timed_out else 0
        if delay is None:
            lifecycle.fail(log, shown, diagnostics)
        else:
            lifecycle.fail_attempt(log, shown, diagnostics, delay)


def _count_failures(log: Log) -> int:
    max_attempts = Task.objects.using(log.db.alias).values_list("max_attempts", flat=True).get(pk=log.id)
    return max_attempts - log.ledger.failures_left


def _release_delay(error: BaseException) -> float | None:
    if isinstance(error, Suspended):  # An enclosing job waits, and enters this block again when it resumes.
        return 0
    return error.after if isinstance(error, Retry) else celery_flow.release_delay(error)


def _suspend(log: Log, run: Run) -> None:
    if failed_calls := run._replay.describe_failures(log.ledger.checkpoint.get("seq", 0)):
        with suppress(InvalidPayload):  # Beyond the size limit, the functions are called again.
            failures.save_failures(log, failed_calls)
    elif run.attempt > 1:
        delete_rows(Saved.objects.filter(task=log.id, slot=failures.SLOT))
    # Looked at again: the answer may have come since, or a rollback may have undone the question.
    over = [wait for wait in run._awaited if wait.is_over(log)]
    lifecycle.wait(log, [wait.key for wait in run._awaited], keep_worker=False)
    for wait in over:
        lifecycle.resume(log, wait.key)
