"""Whether each attempt that was declared lost had a recorded fault as its cause.

A loss is excused only by a fault that hit the attempt's process, its worker or the database. A fault that
ends excuses it only if the process had not recovered. The evidence of recovery is a thread in every pool
process that runs `SELECT 1` five times a second, through the same proxy port as the product. A renewal was
due during the whole lease before a loss, so a third of a lease of uninterrupted pulses is enough to renew.
"""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from tests.chaos.task_log import get_error_code

MAX_PULSE_INTERVAL = 0.5  # Seconds between two pulses of a process that is running freely.


class LostAttempt(NamedTuple):
    task: str
    attempt: int
    at: float
    cause: str | None


def find_lost_attempts(history):
    for task_id, task in history.tasks.items():
        for stored in task.log:
            if get_error_code(stored) == "worker_lost" or "last heard from" in stored.diagnostics:
                number, at = stored.event["attempt"], _get_decision_time(task, stored)
                attempt = history.attempts.get((task_id, number))
                yield LostAttempt(task_id, number, at, attempt and _find_cause(history, attempt, at))


def _get_decision_time(task, stored):
    """The deciding process can freeze before it commits. Its own timestamp is used if that is plausible."""
    retry_at = stored.event["set"].get("retry_at")
    claimed = datetime.fromisoformat(retry_at).timestamp() if retry_at else task.ended_at or 0
    return claimed if 0 <= stored.committed_at - claimed < 30 else stored.committed_at


def _find_cause(history, attempt, lost_at):
    def get_times(kind):
        return [note["at"] for note in history.notes[kind] if note["pid"] == attempt.pid]

    if any(fault.effect == "kill" for fault in history.find_faults(attempt.started_at, lost_at, attempt)):
        return "the process was killed or stopped permanently"
    idle_at = min((at for at in get_times("idle") if at > attempt.started_at), default=lost_at)
    if idle_at < lost_at and any(
        fault.node == "database" for fault in history.find_faults(idle_at - 1, idle_at, attempt)
    ):
        return "the attempt was abandoned while the database was down"
    faults = history.find_faults(lost_at - history.lease, lost_at, attempt)
    interruptions = get_times("outage") + [fault.start for fault in faults if fault.effect == "cut"]
    pulses = [at for at in get_times("pulse") if lost_at - history.lease <= at <= lost_at]
    if not faults or _measure_longest_uptime(pulses, interruptions) >= history.lease / 3:
        return None
    if any(fault.node == "database" for fault in faults):
        return "the database was down"
    return "the process was frozen or disconnected"


def _measure_longest_uptime(pulses, interruptions):
    longest = uptime = 0
    for before, after in pairwise(pulses):
        is_broken = after - before > MAX_PULSE_INTERVAL or any(before <= at <= after for at in interruptions)
        uptime = 0 if is_broken else uptime + after - before
        longest = max(longest, uptime)
    return longest
