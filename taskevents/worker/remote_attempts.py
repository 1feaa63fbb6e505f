"""Attempts whose worker has no database. Any request may be repeated, delayed or overtaken.

The worker invents a `run` id, from which the attempt's key is derived, and numbers its calls. The task's
`reported` counter says how many are written, and moves in the same transaction as they do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.db import IntegrityError

from taskevents import exact, payloads
from taskevents.exceptions import Busy, CallError, InvalidPayload, Superseded
from taskevents.log import attempts, incidents, leases, lifecycle
from taskevents.log.append import Log
from taskevents.log.locking import locked
from taskevents.log.settle import enforce
from taskevents.models import Attempt, Task, database
from taskevents.worker import remote_calls
from taskevents.worker.outcomes import MAX_MESSAGE
from taskevents.worker.wire import MAX_CALLS, plain_json

OUTCOMES = ("completed", "failed", "error", "retry", "cancelled", "lost")

Standing = dict[str, Any]


class OutOfOrder(CallError):
    """Earlier calls have not arrived."""

    def __init__(self, reported: int, after: int) -> None:
        super().__init__(f"{reported} calls have arrived, not {after}. Send the earlier ones first.")
        self.reported = reported


def claim(task_id: UUID, run: Any, worker: Any = "remote") -> Standing:
    holder, alias = _holder(task_id, run), database()
    made = Attempt.objects.using(alias).filter(pk=holder)
    if not made.exists():
        try:
            attempts.begin(
                task_id,
                payloads.name(worker, "worker"),
                holder=holder,
                validate=lambda: _load_checkpoint(task_id),
            )
        except Busy, IntegrityError:
            if not made.exists():  # Or a copy of this request got there first.
                raise
    standing = renew(task_id, run)
    name = Task.objects.using(alias).filter(pk=task_id).values_list("name", flat=True).first()
    return standing | {"name": name, "saved": _load_checkpoint(task_id)}


def _load_checkpoint(task_id: UUID) -> dict[str, Any]:
    values = exact.loads(attempts.load(task_id, "checkpoint") or "{}")
    try:
        return {key: plain_json({key: value}, "checkpoint")[key] for key, value in values.items()}
    except InvalidPayload as error:
        raise InvalidPayload(f"Only a local worker can resume task {task_id}: {error}") from None


def renew(task_id: UUID, run: Any) -> Standing:
    return _while_holding(task_id, run, lambda log: None)


def report(task_id: UUID, run: Any, after: Any, calls: Any) -> Standing:
    _check_batch(after, calls)
    return _while_holding(task_id, run, lambda log: _write(log, after, calls))


def finish(
    task_id: UUID,
    run: Any,
    after: Any,
    outcome: Any,
    calls: Any = (),
    result: Any = None,
    message: Any = None,
    diagnostics: Any = None,
    retry_after: Any = 0,
) -> Standing:
    _check_batch(after, calls)
    outcome = remote_calls.one_of(outcome, OUTCOMES, "outcome")
    result = payloads.clean(result, "result")
    shown = "" if message is None else payloads.text(message, "message")[:MAX_MESSAGE]
    detail = None if diagnostics is None else payloads.storable(payloads.text(diagnostics, "diagnostics"))
    delay = payloads.seconds(retry_after, "retry_after", zero=True)

    def end(log: Log) -> None:
        _write(log, after, calls)
        match outcome:
            case "completed":
                lifecycle.complete(log, result)
            case "failed":
                lifecycle.fail(log, lifecycle.GENERIC_ERROR | ({"message": shown} if shown else {}), detail)
            case "error":
                lifecycle.fail_attempt(log, lifecycle.GENERIC_ERROR, detail)
            case "lost":
                lifecycle.fail_attempt(log, lifecycle.WORKER_LOST, detail)
            case "retry":
                lifecycle.release(log, delay, diagnostics=detail)
            case "cancelled":
                lifecycle.cancel_now(log, diagnostics=detail)

    return _while_holding(task_id, run, end, repeat_of=outcome)


def _holder(task_id: UUID, run: Any) -> int:
    return int(payloads.digest(task_id.hex, payloads.name(run, "run")), 16) % 2**62 + 1


def _check_batch(after: Any, calls: Any) -> None:
    if type(after) is not int or after < 0:
        raise InvalidPayload(f"after must be the number of calls sent before these, not {after!r:.60}.")
    if not isinstance(calls, list | tuple) or len(calls) > MAX_CALLS:
        raise InvalidPayload(f"calls must be a list of at most {MAX_CALLS:,}.")


def _write(log: Log, after: int, calls: list[Any]) -> None:
    written = log.row.reported
    if after > written:
        raise OutOfOrder(written, after)
    remote_calls.apply(log, calls, skip=written - after)
    log.row.reported = max(written, after + len(calls))


def _while_holding(task_id: UUID, run: Any, work: Callable[[Log], None], repeat_of: str = "") -> Standing:
    holder = _holder(task_id, run)
    try:
        with locked(task_id, holder=holder) as log:
            if not log.ended:
                leases.renew([holder], log.row.lease)
                enforce(log)
            if held := bool(log.row.holder_id and not log.ended):
                work(log)
        # Raised out here, so that what was settled above commits.
        if not held and not log.row.holder_id:
            raise Superseded(f"This attempt no longer holds task {task_id}.")
    except Superseded as error:
        incidents.note(task_id, "refused", payloads.MAX_SAFE_INTEGER, f"Remote run {run}: {error}")
        raise
    row = log.row
    if not held and row.status != repeat_of:
        refusal = lifecycle.finished(log)
        vars(refusal)["ended"] = row.status
        raise refusal
    return {
        "attempt": row.attempt,
        "status": row.status,
        "reported": row.reported,
        "lease": row.lease,
        "cancel_requested": row.cancel_requested,
    }
