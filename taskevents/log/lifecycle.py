"""The rules by which a locked task changes status. They read and write nothing but the `Log`."""

from __future__ import annotations

from typing import Any

from taskevents.clock import as_iso
from taskevents.conf import options
from taskevents.exceptions import Finished
from taskevents.log.append import Log
from taskevents.models import ENDINGS

ABANDON_AFTER = 86_400
CASCADE_AGAIN_AFTER = 5
_MAX_RESEND_WAIT = 3600

GENERIC_ERROR = {"code": "error", "message": "Something went wrong."}
WORKER_LOST = {"code": "worker_lost", "message": "The worker stopped responding."}
TIMED_OUT = {"code": "timeout", "message": "The task ran for too long."}
DEADLINE_EXCEEDED = {"code": "deadline_exceeded", "message": "The task did not finish by its deadline."}

INITIAL_STATE: dict[str, Any] = {
    "status": "pending",
    "attempt": 0,
    "progress": None,
    "steps": [],
    "data": {},
    "metrics": {},
    "text": {},
    "prompts": {},
    "children": {},
    "retries": 0,
    "retry_at": None,
    "cancel_requested": False,
    "result": None,
    "error": None,
}


def finished(log: Log) -> Finished:
    return Finished(f"Task {log.id} has already ended: it is {log.row.status}.")


def send(log: Log, delay: float = 0) -> None:
    """Have a job's id sent to its queue after the commit, and again until a claim confirms it."""
    if log.row.job:
        ledger = log.ledger
        patience = options().RESEND_AFTER
        wait = min(patience * 2 ** min(ledger.sends, 20), max(patience, _MAX_RESEND_WAIT))
        # Not every queue can delay a message, so a delayed send is repeated as soon as it is due.
        ledger.timers["send"] = log.now + (delay or wait)
        ledger.sends += not delay
        log.duties.add("send")


def start(log: Log, holder: int) -> None:
    row, ledger = log.row, log.ledger
    if not row.attempt:
        log.stamp("started_at")
    log.append(
        "lifecycle", "task.started", set={"status": "running", "attempt": row.attempt + 1, "retry_at": None}
    )
    row.holder_id, row.reported, row.writes = holder, 0, 0
    ledger.sends, ledger.not_before, ledger.time_left = 0, 0, None
    _stop_timers(log, "send", "abandon")
    if ledger.timeout:
        ledger.timers["timeout"] = log.now + ledger.timeout
    log.duties.add("started")


def complete(log: Log, result: Any) -> None:
    _end(log, "completed", {"result": result})


def fail(log: Log, error: dict[str, str], diagnostics: str | None = None) -> None:
    _end(log, "failed", {"error": error}, diagnostics=diagnostics)


def fail_attempt(log: Log, error: dict[str, str], diagnostics: str | None = None, delay: float = 0) -> None:
    """The attempt is over. The task goes on if it has attempts left."""
    log.row.holder_id = None
    log.ledger.failures_left -= 1
    if log.ledger.failures_left > 0:
        release(log, delay, error, diagnostics)
    elif log.row.cancel_requested and error == WORKER_LOST:
        cancel_now(log, diagnostics=diagnostics)
    else:
        fail(log, error, diagnostics)


def release(
    log: Log, delay: float, error: dict[str, str] | None = None, diagnostics: str | None = None
) -> None:
    ledger = log.ledger
    log.row.holder_id = None
    if log.row.cancel_requested:
        return cancel_now(log, diagnostics=diagnostics)
    ledger.not_before, ledger.last_error, ledger.awaited = log.now + delay, error, []
    retries, retry_at = log.state["retries"] + 1, as_iso(ledger.not_before)
    changes = {"status": "pending", "retries": retries, "retry_at": retry_at, "steps": []}
    log.append("lifecycle", "task.retrying", {"error": error}, set=changes, diagnostics=diagnostics)
    _stop_timers(log, "timeout")
    ledger.timers["abandon"] = ledger.not_before + ABANDON_AFTER
    send(log, delay)


def wait(log: Log, awaited: list[str], *, keep_worker: bool) -> None:
    ledger = log.ledger
    if not keep_worker:
        log.row.holder_id = None
        if log.row.cancel_requested:
            return cancel_now(log)
    ledger.awaited = sorted({*ledger.awaited, *awaited})
    if "timeout" in ledger.timers:
        ledger.time_left = ledger.timers.pop("timeout") - log.now
    if log.row.status != "waiting":
        log.append(
            "lifecycle", "task.waiting", set={"status": "waiting"} | ({} if keep_worker else {"steps": []})
        )


def resume(log: Log, resolved: str) -> None:
    """A prompt or a map is over. End the wait, if the task was waiting for it."""
    ledger = log.ledger
    if log.row.status != "waiting" or resolved not in ledger.awaited:
        return
    ledger.awaited = []
    log.append("lifecycle", "task.resumed", set={"status": "running" if log.row.holder_id else "pending"})
    if not log.row.holder_id:
        send(log)
    elif ledger.time_left is not None:
        ledger.timers["timeout"] = log.now + ledger.time_left


def cancel(log: Log, by: Any, reason: str, force: bool) -> None:
    if log.ended:
        return
    ledger = log.ledger
    ledger.cancel_reason = reason or ledger.cancel_reason
    if force or not log.row.holder_id:
        cancel_now(log, by)
    elif not log.row.cancel_requested:
        log.append(
            "lifecycle", "task.cancel_requested", {"reason": reason}, set={"cancel_requested": True}, by=by
        )
        ledger.timers["cancel"] = log.now + options().CANCEL_GRACE
        if log.state["children"]:
            cascade(log)


def cancel_now(log: Log, by: Any = None, diagnostics: str | None = None) -> None:
    data = {"reason": log.ledger.cancel_reason}
    if log.state["children"]:
        cascade(log)
    _end(log, "cancelled", {"cancel_requested": True}, data, by=by, diagnostics=diagnostics)


def cascade(log: Log) -> None:
    """Have the descendants cancelled after the commit. An uncounted child does this when it is counted."""
    log.ledger.timers["cascade"] = log.now + CASCADE_AGAIN_AFTER
    log.duties.add("cascade")


def _end(log: Log, status: str, changes: dict[str, Any], data: Any = None, **private: Any) -> None:
    closed: dict[str, Any] = {"status": status, "steps": [], "prompts": {}, "retry_at": None}
    if counts := log.state["children"]:
        log.duties.add("parent_ended")
        if counts.keys() - set(ENDINGS) or log.has_uncounted_children():
            closed["children"] = {}  # The counts will change, and no event may follow the ending.
    log.append("lifecycle", f"task.{status}", data, set=closed | changes, **private)
    log.stamp("ended_at")
    log.columns["active_key"] = None
    _stop_timers(log, *(log.ledger.timers.keys() - {"cascade"}))
    log.duties.add("ended")
    log.duties.discard("send")
    if log.ledger.on_end:
        log.ledger.sends = log.ledger.not_before = 0
        send(log)


def _stop_timers(log: Log, *names: str) -> None:
    for name in names:
        log.ledger.timers.pop(name, None)
