"""What each job of site/jobs.py must produce, computed from the journal without the jobs or the product."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tests.chaos.task_log import ENDED_STATUSES


@dataclass(frozen=True)
class JobSpec:
    max_attempts: int = 4
    timeout: float | None = None
    has_on_end: bool = False
    must_fail: bool = False
    map_job: str | None = None
    child_count: int = 0  # Once the task has completed.


JOBS = {
    "chatter": JobSpec(),
    "importer": JobSpec(has_on_end=True),
    "overrunner": JobSpec(timeout=1.5),
    "reporter": JobSpec(max_attempts=2, timeout=1),
    "streamer": JobSpec(has_on_end=True),
    "asker": JobSpec(),
    "flood": JobSpec(),
    "charger": JobSpec(has_on_end=True),
    "name_reuser": JobSpec(must_fail=True),
    "catcher": JobSpec(),
    "claimer": JobSpec(max_attempts=1),
    "mapper": JobSpec(has_on_end=True, map_job="pricer", child_count=3),
    "pricer": JobSpec(),
    "spawner": JobSpec(map_job="branch", child_count=2),
    "branch": JobSpec(child_count=1),
    "waiter": JobSpec(has_on_end=True),
    "broadcast": JobSpec(max_attempts=1),
}


class Call(NamedTuple):
    """The call that created a task."""

    job: str
    argument: object  # None for a map's child that never started.
    enqueue_note: dict | None = None  # None for a map's child.

    @property
    def spec(self):
        return JOBS[self.job]


def find_call(history, log):
    """The `Call` that created the task, or None if the journal has none."""
    for note in history.get_notes("enqueue", log.id):
        if note["is_new"]:
            return Call(note["job"], note["argument"], note)
    if log.parent and (parent_call := find_call(history, log.parent)) and parent_call.spec.map_job:
        arguments = (note["argument"] for note in history.get_notes("attempt", log.id))
        return Call(parent_call.spec.map_job, next(arguments, None))
    return None


def list_map_items(call):
    return [f"{call.argument}-{index}" for index in range(call.spec.child_count)]


def format_price(sku):
    seed, index = sku.split("-")
    return f"{int(seed) % 1000}.{index}0"


def compute_result(history, log, call):
    """The result of a completed task. `value` is the unique value that its last attempt journalled."""
    match call.job:
        case "broadcast":
            return None
        case "pricer":
            return call.argument and format_price(call.argument)
        case "importer" | "overrunner":
            fields = {"rows": 1 + call.argument % 40}
        case "mapper":
            fields = {"prices": {sku: f"Decimal('{format_price(sku)}')" for sku in list_map_items(call)}}
        case "asker":
            closings = log.get_events("task.answered", "task.prompt_expired")
            fields = {"answers": [stored.event["data"]["value"] for stored in closings]}
        case "charger":
            first_results = {
                note["name"]: note["receipt"] for note in reversed(history.get_notes("once_result", log.id))
            }
            names = ("order", "fee 0", "fee 1", "fee 2")
            fields = {"receipts": [first_results.get(name) for name in names]}
        case "catcher":
            fields = {"error_count": 0}
        case _:
            fields = {}
    values = [
        write.value
        for write in history.get_writes(log.id)
        if (write.type, write.attempt) == ("task.completed", log.state["attempt"])
    ]
    return {"value": values[-1] if values else None, **fields}


def check_result(history, log, call):
    for note in history.get_notes("attempt", log.id):
        if (note["job"], note["argument"]) != (call.job, call.argument):
            yield "wrong results", f"Attempt {note['attempt']} ran {note['job']}({note['argument']}): {call}."
    if log.status != "completed":
        return
    if call.spec.must_fail:
        yield "wrong results", f"{call.job} completed; expected a failure."
    elif log.state["result"] != (expected := compute_result(history, log, call)):
        yield "wrong results", f"{call.job} returned {log.state['result']}; expected {expected}."
    if call.spec.map_job:
        completed = [find_call(history, child) for child in log.children if child.status == "completed"]
        if Counter(child.argument for child in completed) != Counter(list_map_items(call)):
            yield "wrong results", f"The map over {list_map_items(call)} completed with only {completed}."


def get_position(state):
    progress = state.get("progress")
    return progress and (progress["current"], progress["total"])


def check_progress(history, log, call):
    """Stored progress is a subsequence of the attempt's reports, and a retry returns to the checkpoint."""
    if call.spec.map_job:
        yield from _check_map_progress(log, call)
        return
    reported, unmatched, at_checkpoint, is_retry = [], iter(()), None, False
    for stored in log.task.log:
        position = get_position(log.states[stored.seq])
        match stored.event["type"]:
            case "task.checkpoint":
                at_checkpoint = position
            case "task.retrying":
                is_retry = True
            case "task.started":
                notes = history.get_notes("progress", log.id)
                attempt = stored.event["attempt"]
                reported = [(note["current"], note["total"]) for note in notes if note["attempt"] == attempt]
                unmatched = iter(reported)
                if log.events.get(stored.seq + 1, {}).get("type") == "task.withdrawn":
                    position = get_position(log.states[stored.seq + 1])
                if is_retry and position != at_checkpoint:
                    yield "wrong progress", f"Attempt {attempt} started at {position}, not {at_checkpoint}."
                is_retry = False
            case "task.progress" if position not in unmatched:  # Consumes the iterator up to the match.
                yield "wrong progress", f"Event {stored.seq} has {position}; the job reported {reported}."
                return
            case "task.completed" if reported and position != reported[-1]:
                yield "wrong progress", f"The task completed at {position}; expected {reported[-1]}."


def _check_map_progress(log, call):
    for stored in log.get_events("task.children", "task.completed"):
        state, total = log.states[stored.seq], call.spec.child_count
        ended_count = sum(count for status, count in state["children"].items() if status in ENDED_STATUSES)
        expected = (total if state["status"] == "completed" else ended_count, total)
        if get_position(state) != expected:
            yield "wrong progress", f"Event {stored.seq} has {get_position(state)}; expected {expected}."


def check_child_counts(history, log, call):
    """A count may lag behind the children's logs, but never lead them. The ending's counts stay true."""
    child_count, expected_count = len(log.children), call.spec.child_count
    if child_count > expected_count or (log.status == "completed" and child_count < expected_count):
        yield "wrong child counts", f"{call.job} has {child_count} children; expected {expected_count}."
    for stored in log.get_events("task.children"):
        counts = Counter(log.states[stored.seq]["children"])
        created = [child for child in log.children if child.created_at <= stored.committed_at]
        reached = Counter(status for child in created for status in _get_statuses(child, stored.committed_at))
        if counts - reached or counts.total() != len(created):
            yield "wrong child counts", f"Event {stored.seq} has {counts}; children had reached {reached}."
    if not log.ending:
        return
    shown, actual = log.state.get("children", {}), Counter(child.status for child in log.children)
    previous = log.states.get(log.ending.seq - 1, {}).get("children", {})
    all_ended = all(child.closed_at <= log.closed_at for child in log.children)
    # The parent may not have counted a child's ending yet, unless it has waited for all of them.
    must_count = all_ended and (previous == actual or (log.status == "completed" and call.spec.map_job))
    if not ((all_ended and shown == actual) or (not shown and not must_count)):
        yield "wrong child counts", f"The task ended with {shown}; its children are {dict(actual)}."


def _get_statuses(log, until):
    return {log.states[stored.seq]["status"] for stored in log.task.log if stored.committed_at <= until}
