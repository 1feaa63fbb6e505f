"""Whether each failure, cancellation and deletion has a recorded cause, and each cause had its effect."""

import re
from math import inf

from tests.chaos.task_log import get_error_code

DATABASE_ERROR = re.compile(r"\b(OperationalError|InterfaceError|IdleInTransactionSessionTimeout)\b")
CLOCK_TOLERANCE = 0.01  # Seconds; the database's clock is read with less precision than commit timestamps.
DEADLINE_TOLERANCE = 1  # Seconds between a completion's check of the deadline and its commit.


def check_failures(history, log, call):
    failures = log.get_events("task.retrying", "task.failed")
    for failure_count, stored in enumerate(failures, 1):
        if stored.event["type"] == "task.failed" and stored is not log.ending:
            continue  # Counted as a second ending.
        code = get_error_code(stored)
        is_permanent = code == "error" and (
            _has_failed_child(log, call, stored) or _has_note(history, log, "refused_name", stored)
        )
        must_end = is_permanent or code == "deadline_exceeded" or failure_count >= call.spec.max_attempts
        if not (is_permanent or _has_cause(history, log, call, stored)):
            traceback = stored.diagnostics[-400:]
            yield "unexplained failures", f"Nothing caused {stored.event}. Traceback: {traceback}"
        elif must_end != (stored is log.ending):
            limit = call.spec.max_attempts
            yield "unexplained failures", f"Failure {failure_count} of {limit} gave {stored.event}."


def _has_note(history, log, kind, stored):
    return any(note["attempt"] == stored.event["attempt"] for note in history.get_notes(kind, log.id))


def _has_failed_child(log, call, stored):
    return (
        call.spec.map_job
        and stored is log.ending
        and all(child.closed_at <= stored.committed_at for child in log.children)
        and any(child.status != "completed" for child in log.children)
    )


def _has_cause(history, log, call, stored):
    number, failed_at = stored.event["attempt"], stored.committed_at + CLOCK_TOLERANCE
    attempt = history.attempts.get((log.id, number))
    match get_error_code(stored):
        case "deadline_exceeded":
            deadline = _get_deadline(call)
            return deadline and failed_at >= call.enqueue_note["called_at"] + deadline
        case "timeout" if attempt:
            return call.spec.timeout and failed_at >= attempt.started_at + call.spec.timeout
        case "worker_lost" if attempt:
            return True  # `health.find_lost_attempts` judges it.
        case "error" if attempt:
            if _has_note(history, log, "injected_error", stored):
                return True
            faults = history.find_faults(attempt.started_at, failed_at, attempt)
            return faults and DATABASE_ERROR.search(stored.diagnostics)
    return False


def _get_deadline(call):
    return call.enqueue_note and call.enqueue_note["deadline"]


def check_deadline(history, log, call):
    if log.status == "completed" and (deadline := _get_deadline(call)):
        due_at = call.enqueue_note["at"] + deadline
        attempt = history.attempts[log.id, log.state["attempt"]]
        is_late = log.closed_at > due_at + DEADLINE_TOLERANCE
        if is_late and not history.find_faults(due_at, due_at + DEADLINE_TOLERANCE, attempt):
            yield "missed deadlines", f"The task completed {log.closed_at - due_at:.1f} s after its deadline."


def _get_cancel_time(log):
    events = log.get_events("task.cancel_requested", "task.cancelled")
    return events[0].committed_at if events else inf


def _get_ancestor_cancel_time(log):
    return min(map(_get_cancel_time, log.get_ancestors()), default=inf)


def _was_requested(history, log, kind, before):
    """Whether the journal has a `kind` note for the task or an ancestor."""
    notes = (note for each in (log, *log.get_ancestors()) for note in history.get_notes(kind, each.id))
    return any(note["at"] <= before for note in notes)


def check_cancellation(history, log, call):
    cancelled_at = _get_cancel_time(log)
    if cancelled_at < inf and not _was_requested(history, log, "cancel_call", cancelled_at):
        yield "unexplained cancellations", "Nobody cancelled the task or an ancestor."
    due_at = max(_get_ancestor_cancel_time(log), log.created_at)
    stopped_at = min(cancelled_at, log.closed_at)
    if stopped_at > due_at + history.lease:
        # A fault can interrupt the cascade, which the sweep then finishes.
        if stopped_at == inf:
            yield "uncancelled descendants", f"{call.job} is {log.status} under a cancelled ancestor."
        elif not history.find_faults(due_at, due_at + history.lease):
            yield "uncancelled descendants", f"{call.job} ran {stopped_at - due_at:.1f} s after the cancel."


def check_deletion(history, log, call):
    deleted_at = log.task.deleted_at
    if deleted_at and not _was_requested(history, log, "delete_call", deleted_at):
        yield "wrong deletions", "Nobody deleted the task or an ancestor."
    if not deleted_at and (
        history.get_notes("delete", log.id) or (log.parent and log.parent.task.deleted_at)
    ):
        yield "wrong deletions", "The task exists after it or its parent was deleted."


def check_liveness(history, log, call):
    """A watched task must end before the sweep starts, and any other task before the sweep is over."""
    sweep_started_at = min((note["at"] for note in history.notes["sweep"]), default=inf)
    if log.closed_at < inf:
        if log.closed_at > sweep_started_at and not log.task.parent:
            yield "stuck tasks", "The task was watched, but only the sweep ended it."
        return
    is_waiter = (call.job, log.status) == ("waiter", "waiting")  # Nobody answers a waiter's prompt.
    if not is_waiter and _get_ancestor_cancel_time(log) == inf:  # Otherwise `check_cancellation` counts it.
        yield "stuck tasks", f"{call.job} stayed at {log.task.state}."
