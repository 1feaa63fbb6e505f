"""Counts the anomalies in a history. It knows docs/protocol.md, and imports nothing of the product."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.chaos import effects, endings, health, model
from tests.chaos.task_log import ENDINGS, build_logs, find_values

KINDS = (
    "lost writes",
    "duplicates",
    "aborted reads",
    "sequence gaps",
    "writes out of order",
    "skipped events",
    "steps backwards",
    "events after the ending",
    "second endings",
    "undelivered endings",
    "stale writes",
    "wrong snapshots",
    "states that never existed",
    "healthy workers declared lost",
    "stuck tasks",
    "crashes",
    "deadlocks",
    "wrong results",
    "wrong progress",
    "wrong child counts",
    "unexplained failures",
    "unexplained cancellations",
    "uncancelled descendants",
    "missed deadlines",
    "wrong deletions",
    "wrong once calls",
    "wrong on_end calls",
    "wrong signals",
    "key violations",
    "swallowed stops",
)

# Each takes the history, a task's `Log` and its `model.Call`, and yields (kind, detail).
TASK_CHECKS = (
    model.check_result,
    model.check_progress,
    model.check_child_counts,
    endings.check_failures,
    endings.check_deadline,
    endings.check_cancellation,
    endings.check_deletion,
    endings.check_liveness,
    effects.check_once_calls,
    effects.check_on_end_calls,
    effects.check_signals,
    effects.check_exception_handlers,
)

DEADLOCK = re.compile(r"ERROR: +deadlock detected.*(?:\n.*){0,6}")


class Anomaly(NamedTuple):
    kind: str
    task: str | None
    detail: str
    viewer: str | None = None
    count: int = 1


def check(history):
    logs = build_logs(history)
    anomalies = [Anomaly("crashes", None, note["detail"]) for note in history.notes["crash"]]
    anomalies += [Anomaly("deadlocks", None, entry) for entry in DEADLOCK.findall(history.database_log)]
    for table, task_id in history.orphans:
        anomalies.append(
            Anomaly("wrong deletions", task_id, f"The task is gone, but its {table} rows exist.")
        )
    for task_id, log in logs.items():
        anomalies += [Anomaly(kind, task_id, detail) for kind, detail in check_task(history, log)]
    anomalies += check_writes(history, logs)
    anomalies += check_cancels(history, logs)
    anomalies += [Anomaly(*fields) for fields in effects.check_keys(history, logs)]
    for recording in history.recordings:
        anomalies += [
            Anomaly(kind, recording.task, detail, recording.viewer, *count)
            for kind, detail, *count in check_recording(recording, logs[recording.task])
        ]
    for lost in health.find_lost_attempts(history):
        if not lost.cause:
            anomalies.append(Anomaly("healthy workers declared lost", lost.task, str(lost)))
    return anomalies


def tally(anomalies):
    counts = Counter()
    for anomaly in anomalies:
        counts[anomaly.kind] += anomaly.count
    return counts


def check_task(history, log):
    yield from check_log(log)
    if call := model.find_call(history, log):
        for task_check in TASK_CHECKS:
            yield from task_check(history, log, call)
    else:
        yield "aborted reads", "The task is stored, but the journal has no call that created it."


def check_log(log):
    task = log.task
    for before, after in pairwise([0, *(stored.seq for stored in task.log)]):
        if after == before:
            yield "duplicates", f"Two events have the seq {after}."
        elif after > before + 1:
            yield "sequence gaps", f"Event {after} follows {before}."
    if task.head != max(log.events, default=0):
        yield "sequence gaps", f"The head is {task.head}, and the last event {max(log.events, default=0)}."
    for event_id, count in Counter(stored.event["id"] for stored in task.log).items():
        if count > 1:
            yield "duplicates", f"{count} events have the id {event_id}."
    closings = log.get_events("task.answered", "task.prompt_expired")
    for prompt, count in Counter(stored.event["data"]["id"] for stored in closings).items():
        if count > 1:
            yield "duplicates", f"Prompt {prompt} was closed {count} times."
    for stored in task.log:
        if log.ending and stored is not log.ending and stored.seq >= log.ending.seq:
            kind = "second endings" if stored.event["type"] in ENDINGS else "events after the ending"
            yield kind, f"{stored.event} follows {log.ending.event}."
    if task.state != {key: value for key, value in log.state.items() if key != "text"}:
        yield "wrong snapshots", f"The row holds {task.state}."


def check_writes(history, logs):
    rows = defaultdict(list)
    for value, committed_at in history.rows:
        rows[value].append(committed_at)
    calls, by_task = defaultdict(list), defaultdict(list)
    for write in history.writes:
        calls[write.value].append(write)
    for first, *repeats in calls.values():
        statuses = {each.status for each in (first, *repeats)}
        status = next(each for each in ("committed", "unknown", "aborted") if each in statuses)
        by_task[first.task].append((first, status))
    for task_id, log in logs.items():
        for value in log.occurrences.keys() - calls.keys():
            yield Anomaly("aborted reads", task_id, f"Nobody wrote {value}.")
    for task_id, writes in by_task.items():
        if log := logs.get(task_id):
            found = [
                *check_values(writes, log, rows),
                *check_text(writes, log),
                *check_rows(writes, log, rows),
            ]
        else:
            found = [("lost writes", f"{write} has no task.") for write, now in writes if now == "committed"]
        yield from (Anomaly(kind, task_id, detail) for kind, detail in found)


def check_values(writes, log, rows):
    """Goes backwards, because a report is owed once anything that its attempt wrote later is stored."""
    owed = {
        attempt
        for attempt, stored in log.handovers.items()
        if stored.event["type"] in ("task.completed", "task.waiting")
    }
    later_seq = {}
    for write, status in reversed(writes):
        handover = log.handovers.get(write.attempt)
        if write.type == "row":
            copies = anywhere = rows.get(write.value, [])
            fenced_at = handover.committed_at if handover else log.closed_at
            is_stale = any(committed_at > fenced_at for committed_at in copies)
        else:
            anywhere = log.occurrences.get(write.value, [])
            copies = [stored for stored in anywhere if stored.event["type"] == write.type]
            if write.type == "task.text":  # A later attempt restores the text that stays.
                copies = [
                    stored for stored in copies if stored.event["attempt"] == copies[0].event["attempt"]
                ]
            is_stale = handover and copies and _is_after(copies[0], handover)
            if copies and write.attempt:
                if copies[0].seq > later_seq.get(write.attempt, copies[0].seq):
                    yield "writes out of order", f"{write} is at {copies[0].seq}, after a later write."
                later_seq[write.attempt] = copies[0].seq
        if is_stale:
            yield "stale writes", f"{write} came after {handover.event if handover else 'the deletion'}."
        if len(copies) > 1:
            yield "duplicates", f"{write} is stored {len(copies)} times."
        if anywhere and status == "aborted":
            yield "aborted reads", f"{write} is stored."
        if not copies and (status == "committed" or (write.report and write.attempt in owed)):
            yield "lost writes", f"{write} is not stored."
        if copies:
            owed.add(write.attempt)


def _is_after(stored, other):
    return stored.seq > other.seq or stored.committed_at > other.committed_at


def check_text(writes, log):
    """The final text is the last attempt's, after whatever earlier ones wrote before a checkpoint."""
    last_checkpoints = {stored.event["attempt"]: stored.seq for stored in log.get_events("task.checkpoint")}
    shown = Counter(find_values(log.state.get("text")))
    for write, _ in writes:
        if write.type == "task.text" and (occurrences := log.occurrences.get(write.value)):
            is_kept = occurrences[0].seq < last_checkpoints.get(write.attempt, 0)
            expected = int(is_kept or write.attempt == log.state["attempt"])
            if shown[write.value] != expected:
                kind = "lost writes" if shown[write.value] < expected else "duplicates"
                yield kind, f"{write} is in the final text {shown[write.value]} times."


def check_rows(writes, log, rows):
    made = Counter(write.number for write, _ in writes if write.number is not None and write.value in rows)
    for number, count in made.items():
        if count > 1:
            yield "duplicates", f"Row {number} was made {count} times."
    result = log.state.get("result")
    for number in range(result.get("rows", 0) if isinstance(result, dict) else 0):
        if number not in made:
            yield "lost writes", f"The import completed without row {number}."


def check_cancels(history, logs):
    """Completion may beat a request, but no new attempt may start after it. Nothing beats force."""
    for cancel in history.notes["cancel"]:
        log = logs[cancel["task"]]
        restarted = any(stored.committed_at > cancel["at"] for stored in log.get_events("task.started"))
        if restarted or (cancel["force"] and log.state["status"] != "cancelled"):
            yield Anomaly("lost writes", cancel["task"], f"The task went on after {cancel}.")


def check_recording(recording, log):
    position, viewed, has_ended = recording.start, 0, False
    for what, seq, value in recording.seen:
        if what == "event":
            if has_ended:
                yield "second endings" if value["type"] in ENDINGS else "events after the ending", str(value)
            if value != log.events.get(seq):
                yield "aborted reads", f"It saw {value}, and the log has {log.events.get(seq)}."
            has_ended = has_ended or value["type"] in ENDINGS
        elif value != log.states.get(seq):
            kind = "states that never existed" if what == "view" else "wrong snapshots"
            yield kind, f"At {seq} it saw {value}, and the events give {log.states.get(seq)}."
        if what == "view":
            if seq < viewed:
                yield "steps backwards", f"The view went from {viewed} to {seq}."
            viewed = seq
            continue
        if position is not None:
            if what == "event" and seq > position + 1:
                yield "skipped events", f"Event {seq} followed {position}.", seq - position - 1
            elif what == "reset":
                yield "skipped events", f"It was reset from {position} to {seq}, though the log is whole."
            elif what == "snapshot" and recording.start is not None and seq > position:
                yield (
                    "skipped events",
                    f"It asked for every event after {position}, and got a snapshot at {seq}.",
                )
            elif seq < position + (what == "event"):
                yield "steps backwards", f"The {what} at {seq} followed {position}."
        position = max(position or 0, seq)
    if log.task.deleted_at:
        if not (recording.done and (recording.error or log.ending)):
            yield "undelivered endings", f"It stayed at {position}, and was not told of the deletion."
    elif log.ending and not (recording.done and (position or 0) >= log.ending.seq):
        yield "undelivered endings", f"It stayed at {position} of {log.ending.seq}. Error: {recording.error}"
