"""What the public API reads from stored tasks. The recorder and the tests both call these functions."""

import hashlib
import io
import json
from contextlib import suppress

from django.core.management import CommandError, call_command

import taskevents
from taskevents.models import Incident, Task

_TASK_FIELDS = (
    "name", "owner_id", "scope", "key", "subject_type", "subject_id", "job", "queue", "status", "attempt",
    "max_attempts", "parent_id", "retry_of_id", "deadline", "created_at", "started_at", "ended_at",
)  # fmt: skip


def read_task(task_id):
    task = Task.objects.get(pk=task_id)
    return {
        "fields": [str(getattr(task, field)) for field in _TASK_FIELDS],
        "snapshot": taskevents.snapshot(task_id).as_dict(),
        "replay": _summarize_replay(task_id),
    }


def _summarize_replay(task_id):
    """The recorded rows hold the event bodies already, so a digest stands for them here."""
    try:
        events = [event.as_dict() for event in taskevents.replay(task_id)]
    except taskevents.Gap as gap:
        return {"gap": gap.snapshot.reason}
    digest = hashlib.sha256(json.dumps(events, sort_keys=True).encode()).hexdigest()
    return {"event_count": len(events), "sha256": digest}


def run_audit():
    """Audit every task, and return the audit's incidents with those that writers recorded."""
    with suppress(CommandError):  # Raised when the audit finds a fault.
        call_command("taskevents", "audit", stdout=io.StringIO(), stderr=io.StringIO())
    incidents = Incident.objects.filter(kind__in=["missing", "faulty", "refused", "duplicate"])
    rows = incidents.values_list("task__name", "kind", "seq", "count", "detail")
    return sorted(map(list, rows))
