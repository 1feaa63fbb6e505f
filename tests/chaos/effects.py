"""Checks of the side effects that the site's own code journals: `once`, `on_end`, signals, keys, handlers."""

from collections import Counter, defaultdict
from itertools import combinations

SIGNAL_DELAY = 2  # Seconds after a commit within which a fault can lose its signal.
COMMIT_DURATION = 1  # Seconds from a commit's timestamp until other transactions see it, at most.


def check_once_calls(history, log, call):
    """A function may run again only if no earlier attempt was given its result."""
    calls, results = history.get_notes("once_call", log.id), history.get_notes("once_result", log.id)
    for (name, attempt), count in Counter((note["name"], note["attempt"]) for note in calls).items():
        if count > 1 or any(note["name"] == name and note["attempt"] < attempt for note in results):
            yield "wrong once calls", f"Attempt {attempt} called the function of {name!r} again."
    produced = {(note["name"], note["argument"], note["receipt"]) for note in calls}
    first_receipts = {}
    for note in results:
        is_own = (note["name"], note["argument"], note["receipt"]) in produced
        if not is_own or first_receipts.setdefault(note["name"], note["receipt"]) != note["receipt"]:
            yield "wrong once calls", f"once returned the result of another call: {note}."


def check_on_end_calls(history, log, call):
    """`on_end` runs at least once after an ending, and never before one."""
    notes = history.get_notes("on_end", log.id)
    for note in notes:
        if not (call.spec.has_on_end and _matches_ending(note, log)):
            yield "wrong on_end calls", f"on_end got {note}; the ending is {log.ending}."
    if call.spec.has_on_end and log.ending and not notes and not log.task.deleted_at:
        yield "wrong on_end calls", f"on_end was not called after {log.ending.event}."


def _matches_ending(note, log):
    return log.ending and note["at"] >= log.closed_at and note["status"] == log.status


def check_signals(history, log, call):
    """Each start and ending sends one signal after its commit. Only a fault can lose it."""
    starts = {stored.event["attempt"]: stored for stored in log.get_events("task.started")}
    started, ended = history.get_notes("task_started", log.id), history.get_notes("task_ended", log.id)
    for note in started:
        if note["attempt"] not in starts or note["at"] < starts[note["attempt"]].committed_at:
            yield "wrong signals", f"task_started was sent without a committed start: {note}."
    for note in ended:
        if not _matches_ending(note, log):
            yield "wrong signals", f"task_ended got {note}; the ending is {log.ending}."
    signal_counts = Counter(note["attempt"] for note in started)
    expected = [(stored, signal_counts[number], number) for number, stored in starts.items()]
    if log.ending:  # Any process can fail or cancel a task, but only its worker completes it.
        expected.append((log.ending, len(ended), log.state["attempt"] if log.status == "completed" else None))
    for stored, count, number in expected:
        sender = history.attempts.get((log.id, number))
        if count > 1 or not (count or _find_signal_faults(history, stored.committed_at, sender)):
            yield "wrong signals", f"{count} signals were sent for {stored.event}."


def _find_signal_faults(history, committed_at, sender):
    """The sender may first send `on_end` to the broker, which blocks while Redis is unavailable."""
    faults = history.find_faults(committed_at, committed_at + SIGNAL_DELAY)
    unblocked_at = max((fault.end for fault in faults if fault.node == "redis"), default=committed_at)
    return history.find_faults(committed_at - SIGNAL_DELAY, unblocked_at + SIGNAL_DELAY, sender)


def check_exception_handlers(history, log, call):
    for note in history.get_notes("caught", log.id):
        yield "swallowed stops", f"`except Exception` caught {note['error']} in attempt {note['attempt']}."


def _get_key(note):
    return note["job"], note["parent"], note["key"]


def check_keys(history, logs):
    """A key returns the unfinished task of the same job and parent, and there is never a second one."""
    keyed = [note for note in history.notes["enqueue"] if note["key"] and note["task"] in logs]
    keys = {note["task"]: _get_key(note) for note in keyed if note["is_new"]}
    for note in keyed:
        had_ended = logs[note["task"]].closed_at + COMMIT_DURATION < note["called_at"]
        if had_ended or keys.get(note["task"]) != _get_key(note):
            yield "key violations", note["task"], f"An ended or unrelated task was returned for {note}."
    logs_by_key = defaultdict(list)
    for task_id, key in keys.items():
        logs_by_key[key].append(logs[task_id])
    for key, same_key_logs in logs_by_key.items():
        for first, second in combinations(same_key_logs, 2):
            if max(first.created_at, second.created_at) < min(first.closed_at, second.closed_at):
                yield "key violations", second.id, f"Task {first.id} was unfinished with the same key, {key}."
