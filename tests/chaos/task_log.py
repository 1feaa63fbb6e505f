"""A task's stored events, indexed for the checks."""

import json
import re
from collections import defaultdict

VALUE = re.compile(r"w_[0-9a-f]{12}")
ENDINGS = {"task.completed", "task.failed", "task.cancelled"}
ENDED_STATUSES = {"completed", "failed", "cancelled"}
HANDOVERS = {"task.started", "task.retrying", "task.waiting", *ENDINGS}  # Each ends the attempt before it.


def find_values(document):
    return VALUE.findall(json.dumps(document))


def get_error_code(stored):
    """The error code of a `task.retrying` or `task.failed` event, or None."""
    event = stored.event
    error = event.get("set", {}).get("error") or (event.get("data") or {}).get("error") or {}
    return error.get("code")


class Log:
    """A task's stored events, with the state after each."""

    def __init__(self, task_id, task):
        self.id, self.task = task_id, task
        self.parent, self.children = None, []
        self.events, self.states = {}, {}
        self.occurrences = defaultdict(list)  # The stored events in which each value occurs.
        self.handovers = {}  # The event that ended each attempt.
        self.ending = next((stored for stored in task.log if stored.event["type"] in ENDINGS), None)
        self.state, attempt = {}, None
        for stored in task.log:
            event = stored.event
            self.state = self.state | event.get("set", {})
            for stream, added in event.get("append", {}).items():
                text = self.state.get("text", {})
                self.state["text"] = text | {stream: text.get(stream, "") + added}
            self.events[stored.seq], self.states[stored.seq] = event, self.state
            for value in set(find_values(event)):
                self.occurrences[value].append(stored)
            if attempt and event["type"] in HANDOVERS:
                self.handovers.setdefault(attempt, stored)
            if event["type"] == "task.started":
                attempt = event["attempt"]

    @property
    def status(self):
        return self.state["status"]

    @property
    def created_at(self):
        return self.task.log[0].committed_at

    @property
    def closed_at(self):
        """When the task ended or was deleted; infinity while it is unfinished."""
        return self.ending.committed_at if self.ending else self.task.deleted_at or float("inf")

    def get_events(self, *types):
        return [stored for stored in self.task.log if stored.event["type"] in types]

    def get_ancestors(self):
        return [self.parent, *self.parent.get_ancestors()] if self.parent else []


def build_logs(history):
    """A `Log` for each task id, linked to its parent and children."""
    logs = {task_id: Log(task_id, task) for task_id, task in history.tasks.items()}
    for log in logs.values():
        if parent := logs.get(log.task.parent):
            log.parent = parent
            parent.children.append(log)
    return logs
