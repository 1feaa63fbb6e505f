"""Each anomaly is counted on a minimal synthetic history that has it, and on no valid one."""

import ast
from itertools import product
from pathlib import Path

import pytest

from tests.chaos import checker, report
from tests.chaos.cluster import is_celerys_crash
from tests.chaos.faults import Faults, schedule
from tests.chaos.history import Stored, Write
from tests.chaos.scenarios import EVERYTHING
from tests.chaos.synthetic import NODE, PID, SyntheticHistory

LINE, FACT, TEXT, ROW, UNDONE, EXTRA = (f"w_{number:012x}" for number in range(6))
LOST_AT = 106
DEADLOCK_LOG = "[41] ERROR:  deadlock detected\n[41] DETAIL:  Process 41 waits for ShareLock on transaction 9"


def build_import():
    """Attempt 1 writes, freezes and is replaced. Attempt 2 completes. Event n is committed at 100 + n."""
    history = SyntheticHistory()
    history.writes = [
        Write(LINE, "task.log", "t", 1, "unknown", report=True),
        Write(UNDONE, "fact", "t", 1, "aborted"),
        Write(FACT, "fact", "t", 1, "committed"),
        Write(ROW, "row", "t", 1, "committed", number=0),
        Write(TEXT, "task.text", "t", 2, "unknown", report=True),
    ]
    history.rows = [(ROW, 104.5)]
    history.create_task("t", "importer")
    history.start_attempt("t")
    history.add_event("t", "task.log", data={"message": LINE})
    history.add_event("t", "fact", data={"value": FACT})
    history.add_event("t", "task.log", data={"message": "plain"})
    history.retry_task("t", "worker_lost")
    history.start_attempt("t")
    history.add_event("t", "task.text", append={"output": TEXT})
    history.complete_task("t", rows=1)
    history.add_pulses(100, 102.5)
    history.add_fault("pause", 102.5, 104.4, pid=PID)
    history.task, history.seen = history.tasks["t"], history.watch_task("t")
    return history


def make_state(status, attempt):
    return {"status": status, "attempt": attempt, "text": {}, "children": {}, "result": None}


def add_write(history, type, status, attempt=1, index=5, **details):
    history.writes.insert(index, Write(EXTRA, type, "t", attempt, status, **details))
    return history


def swap_items(items, first, second):
    items[first], items[second] = items[second], items[first]


def remove_ending(history):
    del history.task.log[-1], history.seen[-1], history.notes["task_ended"], history.notes["on_end"]
    history.task.head, history.task.state = 8, history.task.state | {"status": "running", "result": None}


def replace_fault(history, *args, **target):
    history.faults.clear()
    history.add_fault(*args, **target)
    return history


def abandon_attempt(history, **target):
    """The worker leaves attempt 1 just after a fault on `target`, and stays healthy."""
    replace_fault(history, "pause" if target["node"] == "database" else "cut", 102.1, **target)
    history.add_pulses(102.5, 110)
    history.add_note("idle", at=102.2)


def set_first_error(history, code, traceback=""):
    history.remove_viewers().get_event(6)["data"]["error"]["code"] = code
    history.task.log[5].diagnostics = traceback
    return history


IMPORT_CASES = [
    ("lost writes", "an acknowledged fact", lambda h: add_write(h, "fact", "committed")),
    ("lost writes", "an acknowledged row", lambda h: add_write(h, "row", "committed")),
    (
        "lost writes",
        "a report before a fact",
        lambda h: add_write(h, "task.log", "unknown", 1, 0, report=True),
    ),
    (
        "lost writes",
        "a report before completion",
        lambda h: add_write(h, "task.log", "unknown", 2, report=True),
    ),
    ("lost writes", "a whole task", lambda h: h.writes.append(Write(EXTRA, "fact", "gone", 1, "committed"))),
    ("lost writes", "a row of an import", lambda h: setattr(h.writes[3], "number", 5)),
    ("lost writes", "text", lambda h: h.remove_viewers().get_event(9)["set"].update(text={})),
    ("lost writes", "a forced cancel", lambda h: h.add_note("cancel", at=108, task="t", force=True)),
    ("lost writes", "a cancel before a retry", lambda h: h.add_note("cancel", at=105, task="t", force=False)),
    ("duplicates", "a value", lambda h: h.remove_viewers().get_event(5).update(data={"message": LINE})),
    ("duplicates", "an id", lambda h: h.remove_viewers().get_event(5).update(id="id 4")),
    ("duplicates", "a seq", lambda h: h.task.log.insert(4, Stored(5, h.get_event(5) | {"id": "other"}, 105))),
    ("duplicates", "a row", lambda h: h.rows.append((ROW, 104.6))),
    (
        "duplicates",
        "a row redone",
        lambda h: add_write(h, "row", "committed", 2, number=0).rows.append((EXTRA, 108)),
    ),
    ("duplicates", "text", lambda h: h.remove_viewers().get_event(9).update(append={"output": TEXT})),
    ("aborted reads", "stored", lambda h: h.remove_viewers().get_event(5).update(data={"message": UNDONE})),
    ("aborted reads", "a row", lambda h: setattr(h.writes[3], "status", "aborted")),
    ("aborted reads", "invented", lambda h: h.remove_viewers().get_event(5).update(data={"message": EXTRA})),
    ("aborted reads", "shown", lambda h: h.seen[3][2].update(data={"value": UNDONE})),
    ("sequence gaps", "a hole", lambda h: h.remove_viewers().task.log.pop(4)),
    ("sequence gaps", "the head", lambda h: setattr(h.task, "head", 10)),
    ("writes out of order", "a report after a fact", lambda h: swap_items(h.writes, 0, 2)),
    ("skipped events", "an event", lambda h: h.seen.pop(3)),
    ("skipped events", "the first", lambda h: h.seen.pop(0)),
    ("skipped events", "a reset", lambda h: h.seen.__setitem__(3, ("reset", 4, make_state("running", 1)))),
    ("steps backwards", "a repeat", lambda h: h.seen.insert(4, h.seen[3])),
    ("steps backwards", "a snapshot", lambda h: h.seen.insert(4, ("snapshot", 1, make_state("pending", 0)))),
    (
        "steps backwards",
        "a view",
        lambda h: h.seen.extend(
            [("view", 2, make_state("running", 1)), ("view", 1, make_state("pending", 0))]
        ),
    ),
    ("events after the ending", "stored", lambda h: h.add_event("t", "fact")),
    ("second endings", "stored", lambda h: h.add_event("t", "task.failed")),
    ("undelivered endings", "not sent", lambda h: h.seen.pop()),
    ("undelivered endings", "not shown as ended", lambda h: setattr(h.recordings[0], "done", False)),
    ("stale writes", "a row", lambda h: h.rows.__setitem__(0, (ROW, LOST_AT + 0.001))),
    (
        "stale writes",
        "an event",
        lambda h: (
            add_write(h, "task.started", "committed")
            .remove_viewers()
            .get_event(7)
            .update(data={"value": EXTRA})
        ),
    ),
    ("stale writes", "under an old number", lambda h: setattr(h.task.log[3], "committed_at", LOST_AT + 1)),
    ("wrong snapshots", "the row", lambda h: h.task.state.update(attempt=3)),
    ("wrong snapshots", "text", lambda h: h.seen.insert(8, ("snapshot", 8, make_state("running", 2)))),
    ("states that never existed", "a view", lambda h: h.seen.append(("view", 9, make_state("running", 2)))),
    ("healthy workers declared lost", "steady", lambda h: h.add_pulses(102.5, LOST_AT)),
    ("healthy workers declared lost", "thawed in time", lambda h: h.add_pulses(104.5, LOST_AT)),
    ("healthy workers declared lost", "no fault", lambda h: h.faults.clear()),
    ("healthy workers declared lost", "another process", lambda h: replace_fault(h, "kill", 103, pid=99)),
    ("healthy workers declared lost", "another node", lambda h: replace_fault(h, "kill", 103, node="web-1")),
    ("healthy workers declared lost", "Redis", lambda h: replace_fault(h, "pause", 102, 106, node="redis")),
    ("healthy workers declared lost", "an earlier kill", lambda h: replace_fault(h, "kill", 101, node=NODE)),
    ("healthy workers declared lost", "a later kill", lambda h: replace_fault(h, "kill", 107, pid=PID)),
    ("healthy workers declared lost", "an earlier cut", lambda h: replace_fault(h, "cut", 102.1, pid=PID)),
    ("healthy workers declared lost", "abandoned after a cut", lambda h: abandon_attempt(h, node=NODE)),
    ("stuck tasks", "running", remove_ending),
    ("stuck tasks", "ended by the sweep", lambda h: h.add_note("sweep", at=108)),
    ("crashes", "an error", lambda h: h.add_note("crash", detail="KeyError")),
    ("deadlocks", "in the server's log", lambda h: setattr(h, "database_log", DEADLOCK_LOG)),
    (
        "skipped events",
        "only a snapshot",
        lambda h: h.seen.__setitem__(
            slice(None), [("snapshot", 9, h.task.state | {"text": {"output": TEXT}})]
        ),
    ),
    (
        "skipped events",
        "a snapshot for some events",
        lambda h: h.seen.__setitem__(slice(2, 5), [("snapshot", 5, make_state("running", 1))]),
    ),
    ("aborted reads", "a task", lambda h: h.notes["enqueue"].clear()),
    ("wrong results", "a row count", lambda h: h.remove_viewers().task.state["result"].update(rows=0)),
    ("wrong results", "another job ran", lambda h: h.notes["attempt"][0].update(job="chatter")),
    ("wrong results", "another argument", lambda h: h.notes["attempt"][1].update(argument=5)),
    ("wrong results", "no result", lambda h: h.remove_viewers().replace_in_ending(result=None)),
    ("unexplained failures", "a bug under a fault", lambda h: set_first_error(h, "error", "Conflict")),
    (
        "unexplained failures",
        "a database error without a fault",
        lambda h: set_first_error(h, "error", "OperationalError").faults.clear(),
    ),
    (
        "unexplained failures",
        "another attempt's error",
        lambda h: set_first_error(h, "error").add_note("injected_error", "t", attempt=2),
    ),
    ("unexplained failures", "a job without a timeout", lambda h: set_first_error(h, "timeout")),
    ("missed deadlines", "completed", lambda h: h.notes["enqueue"][0].update(deadline=6)),
    ("wrong on_end calls", "none", lambda h: h.notes["on_end"].clear()),
    ("wrong on_end calls", "early", lambda h: h.add_note("on_end", "t", at=108, status="completed")),
    ("wrong on_end calls", "another status", lambda h: h.notes["on_end"][0].update(status="failed")),
    ("wrong signals", "no task_ended", lambda h: h.notes["task_ended"].clear()),
    (
        "wrong signals",
        "no task_ended, long before a kill",
        lambda h: (h.notes["task_ended"].clear(), h.add_fault("kill", 114, node=NODE)),
    ),
    ("wrong signals", "no task_started", lambda h: h.notes["task_started"].pop()),
    ("wrong signals", "task_ended twice", lambda h: h.add_note("task_ended", "t", status="completed")),
    ("wrong signals", "task_started twice", lambda h: h.add_note("task_started", "t", attempt=1)),
    ("wrong signals", "before the commit", lambda h: h.notes["task_ended"][0].update(at=108.9)),
    ("wrong signals", "a start that rolled back", lambda h: h.add_note("task_started", "t", attempt=3)),
    ("swallowed stops", "caught", lambda h: h.add_note("caught", "t", attempt=1, error="Cancelled()")),
    ("wrong deletions", "orphaned rows", lambda h: h.orphans.append(("event", "gone"))),
    ("wrong deletions", "no effect", lambda h: h.add_note("delete", "t")),
]

VALID_IMPORT_CHANGES = {
    "nothing": lambda h: None,
    "a lost answer, not stored": lambda h: add_write(h, "fact", "unknown"),
    "a lost answer, stored": lambda h: setattr(h.writes[2], "status", "unknown"),
    "a refused repeat of a stored fact": lambda h: h.writes.append(Write(FACT, "fact", "t", 1, "aborted")),
    "a dead worker's last report": lambda h: add_write(h, "task.log", "unknown", report=True),
    "a snapshot for a viewer without a cursor": lambda h: (
        setattr(h.recordings[0], "start", None),
        h.seen.__setitem__(slice(0, 5), [("snapshot", 5, make_state("running", 1))]),
    ),
    "a worker that resumed too late": lambda h: h.add_pulses(LOST_AT - 0.6, 110),
    "a killed process": lambda h: replace_fault(h, "kill", 102.5, pid=PID),
    "a partitioned worker": lambda h: replace_fault(h, "pause", 102.5, 107, node=NODE),
    "a database outage": lambda h: replace_fault(h, "pause", 102.5, 105.9, node="database"),
    "a claim that the database crashed on": lambda h: abandon_attempt(h, node="database"),
    "an injected error": lambda h: set_first_error(h, "error").add_note("injected_error", "t", attempt=1),
    "a database error under a fault": lambda h: set_first_error(h, "error", "OperationalError"),
    "a deadline that was met": lambda h: h.notes["enqueue"][0].update(deadline=9),
    "a signal lost to a kill while Redis was frozen": lambda h: (
        h.notes["task_ended"].clear(),
        h.add_fault("pause", 108, 115, node="redis"),
        h.add_fault("kill", 114, node=NODE),
    ),
    "on_end twice": lambda h: h.add_note("on_end", "t", status="completed"),
    "a signal lost to a kill": lambda h: (h.notes["task_ended"].clear(), h.add_fault("kill", 109, node=NODE)),
}


def build_map(prices=("5.00", "5.10", "5.20"), last_status="completed"):
    """`t` maps over three children. The result pairs them with `prices`."""
    history = SyntheticHistory()
    history.create_task("t", "mapper", 5)
    history.start_attempt("t")
    for index in range(3):
        history.create_task(f"c{index}", "pricer", f"5-{index}", parent="t", by_map=True)
    history.count_children("t", (0, 3), pending=3)
    for index in range(2):
        history.start_attempt(f"c{index}")
        history.end_task(f"c{index}", "completed", result=f"5.{index}0")
    history.count_children("t", (2, 3), pending=1, completed=2)
    history.start_attempt("c2")
    if last_status == "completed":
        history.end_task("c2", "completed", result="5.20")
        history.count_children("t", (3, 3), completed=3)
    else:
        history.add_note("cancel_call", "c2")
        history.end_task("c2", last_status)
        history.count_children("t", (3, 3), completed=2, cancelled=1)
    if prices:
        history.complete_task("t", prices={f"5-{n}": f"Decimal('{price}')" for n, price in enumerate(prices)})
    else:
        history.fail_task("t", "error")
    return history


def build_cancelled_tree(grandchild_delay=0, root_counts=None, fault=None):
    """`t` is cancelled with a completed child, its waiting grandchild, and a queued child.

    The grandchild is cancelled after `grandchild_delay` seconds, or never if that is None.
    """
    history = SyntheticHistory()
    history.create_task("t", "spawner")
    history.start_attempt("t")
    for index in range(2):
        history.create_task(f"c{index}", "branch", f"0-{index}", parent="t", by_map=True)
    history.count_children("t", (0, 2), pending=2)
    history.start_attempt("c0")
    history.create_task("g", "waiter", parent="c0", key="waiter")
    history.complete_task("c0")
    history.start_attempt("g")
    history.add_event("g", "task.waiting", set={"status": "waiting"})
    history.add_note("cancel_call", "t")
    history.end_task("t", "cancelled", children=root_counts or {})
    if fault:
        history.add_fault(fault, history.now, node="outsiders")
    history.end_task("c1", "cancelled")
    if grandchild_delay is not None:
        history.now += grandchild_delay
        history.end_task("g", "cancelled")
    return history


def build_retried_progress(restored=1):
    """Attempt 1 reports 1, checkpoints, reports 2 and fails. Attempt 2 starts at `restored`."""
    history = SyntheticHistory()
    history.create_task("t", "chatter")
    history.start_attempt("t")
    history.report_progress("t", 1, 3)
    history.add_event("t", "task.checkpoint")
    history.report_progress("t", 2, 3)
    history.add_note("injected_error", "t", attempt=1)
    history.retry_task("t", "error")
    history.start_attempt("t")
    history.add_event("t", "task.withdrawn", set={"progress": {"current": restored, "total": 3}})
    history.report_progress("t", 2, 3)
    history.report_progress("t", 3, 3)
    history.complete_task("t")
    return history


def build_failure(code, job="reporter", attempt_count=2, **options):
    """Each attempt fails with `code` after one second, and the last one ends the task."""
    history = SyntheticHistory()
    history.create_task("t", job, **options)
    for number in range(1, attempt_count + 1):
        history.start_attempt("t")
        (history.fail_task if number == attempt_count else history.retry_task)("t", code)
    return history


def build_once():
    """Attempt 1 calls each function and waits. Attempt 2 gets the stored results."""
    history, names = SyntheticHistory(), ("order", "fee 0", "fee 1", "fee 2")
    history.create_task("t", "charger")
    for attempt, kinds in [(1, ("once_call", "once_result")), (2, ("once_result",))]:
        history.start_attempt("t")
        for kind, name in product(kinds, names):
            history.add_note(kind, "t", attempt=attempt, name=name, argument=0, receipt=f"for {name}")
    history.complete_task("t", receipts=[f"for {name}" for name in names])
    return history


def add_once_call(history, attempt):
    history.add_note("once_call", "t", attempt=attempt, name="order", argument=0, receipt="another")
    return history


def build_keyed_tasks(overlap=False, second_job="chatter"):
    """`t` and `u` have one key. `u` is created after `t` has ended, unless they `overlap`."""
    history = SyntheticHistory()
    history.create_task("t", "chatter", key="k")
    history.add_enqueue_note("t", "chatter", key="k", is_new=False)
    history.start_attempt("t")
    if overlap:
        history.create_task("u", second_job, key="k")
    history.complete_task("t")
    if not overlap:
        history.create_task("u", second_job, key="k")
    history.start_attempt("u")
    history.complete_task("u")
    return history


def build_deletion():
    """`t` writes a guarded row, and is deleted with its child at 110. Its viewer is told."""
    history = SyntheticHistory()
    history.create_task("t", "branch")
    history.start_attempt("t")
    history.create_task("c", "waiter", parent="t")
    history.writes, history.rows = [Write(ROW, "row", "t", 1, "committed")], [(ROW, 104)]
    history.add_note("delete_call", "t", at=109)
    history.tasks["t"].deleted_at = history.tasks["c"].deleted_at = 110
    history.add_note("delete", "t", at=111)
    history.watch_task("t")
    history.recordings[0].error = "not_found"
    return history


def build_queued_child():
    history = SyntheticHistory()
    history.create_task("t", "branch")
    history.start_attempt("t")
    history.create_task("c", "waiter", parent="t")
    history.complete_task("t")
    return history


def keep_child(history):
    history.start_attempt("c")
    history.add_event("c", "task.waiting", set={"status": "waiting"})
    history.tasks["c"].deleted_at = None


def modify(build_history, change):
    """A function that builds a history and applies `change` to it."""

    def build_modified():
        change(history := build_history())
        return history

    return build_modified


def set_progress(history, seq, current, total):
    history.get_event(seq)["set"]["progress"] = {"current": current, "total": total}


SKUS = ("5-0", "5-1", "5-2")

CASES = [
    *((kind, name, modify(build_import, change)) for kind, name, change in IMPORT_CASES),
    ("wrong results", "mispaired", lambda: build_map(prices=("5.10", "5.20", "5.00"))),
    (
        "wrong results",
        "strings for Decimals",
        modify(
            build_map,
            lambda h: h.tasks["t"].state["result"].update(prices={sku: f"'5.{sku[-1]}0'" for sku in SKUS}),
        ),
    ),
    ("wrong results", "a child's", modify(build_map, lambda h: h.replace_in_ending("c1", result="5.00"))),
    ("wrong results", "a cancelled child ignored", lambda: build_map(last_status="cancelled")),
    (
        "wrong results",
        "receipts reordered",
        modify(build_once, lambda h: h.tasks["t"].state["result"]["receipts"].reverse()),
    ),
    ("wrong results", "a job that must fail", lambda: build_keyed_tasks(second_job="name_reuser")),
    ("wrong progress", "a map's", modify(build_map, lambda h: set_progress(h, 4, 3, 3))),
    ("wrong progress", "never reported", modify(build_retried_progress, lambda h: set_progress(h, 5, 2, 9))),
    (
        "wrong progress",
        "out of order",
        modify(build_retried_progress, lambda h: swap_items(h.notes["progress"], 0, 1)),
    ),
    ("wrong progress", "not withdrawn", lambda: build_retried_progress(restored=2)),
    (
        "wrong progress",
        "the last report lost",
        modify(build_retried_progress, lambda h: h.add_note("progress", "t", attempt=2, current=4, total=4)),
    ),
    (
        "wrong child counts",
        "ahead of a child",
        modify(build_map, lambda h: h.get_event(3)["set"].update(children={"pending": 2, "running": 1})),
    ),
    (
        "wrong child counts",
        "too few",
        modify(build_map, lambda h: h.get_event(3)["set"].update(children={"pending": 2})),
    ),
    (
        "wrong child counts",
        "stale after the ending",
        lambda: build_cancelled_tree(root_counts={"pending": 2}),
    ),
    (
        "wrong child counts",
        "cleared though final",
        modify(lambda: build_map(None, "cancelled"), lambda h: h.replace_in_ending(children={})),
    ),
    ("wrong child counts", "a missing child", modify(build_cancelled_tree, lambda h: h.tasks.pop("g"))),
    ("unexplained failures", "no cause", lambda: build_failure("error", "claimer", 1)),
    ("unexplained failures", "no child failed", lambda: build_map(prices=None)),
    ("unexplained failures", "attempts left", lambda: build_failure("timeout", attempt_count=1)),
    ("unexplained failures", "too many attempts", lambda: build_failure("timeout", attempt_count=3)),
    (
        "unexplained failures",
        "an early timeout",
        modify(lambda: build_failure("timeout"), lambda h: setattr(h.attempts["t", 1], "started_at", 102.5)),
    ),
    ("unexplained failures", "no deadline", lambda: build_failure("deadline_exceeded", attempt_count=1)),
    (
        "unexplained failures",
        "an early deadline",
        lambda: build_failure("deadline_exceeded", attempt_count=1, deadline=4),
    ),
    (
        "unexplained cancellations",
        "no request",
        modify(lambda: build_map(None, "cancelled"), lambda h: h.notes["cancel_call"].clear()),
    ),
    (
        "unexplained cancellations",
        "a sibling's request",
        modify(lambda: build_map(None, "cancelled"), lambda h: h.notes["cancel_call"][0].update(task="c1")),
    ),
    ("uncancelled descendants", "never", lambda: build_cancelled_tree(None)),
    ("uncancelled descendants", "never, despite a fault", lambda: build_cancelled_tree(None, fault="cut")),
    ("uncancelled descendants", "late", lambda: build_cancelled_tree(10)),
    ("stuck tasks", "an unwatched child", build_queued_child),
    ("wrong once calls", "after its result", modify(build_once, lambda h: add_once_call(h, attempt=2))),
    ("wrong once calls", "twice in one attempt", modify(build_once, lambda h: add_once_call(h, attempt=1))),
    (
        "wrong once calls",
        "another argument's result",
        modify(build_once, lambda h: h.notes["once_result"][-1].update(argument=1)),
    ),
    (
        "wrong once calls",
        "another name's result",
        modify(build_once, lambda h: h.notes["once_result"][-1].update(receipt="for order")),
    ),
    ("key violations", "two unfinished tasks", lambda: build_keyed_tasks(overlap=True)),
    (
        "key violations",
        "another job's task",
        modify(build_keyed_tasks, lambda h: h.notes["enqueue"][1].update(job="asker")),
    ),
    (
        "key violations",
        "another parent's task",
        modify(build_keyed_tasks, lambda h: h.notes["enqueue"][1].update(parent="u")),
    ),
    (
        "key violations",
        "an ended task",
        modify(build_keyed_tasks, lambda h: h.add_enqueue_note("t", "chatter", key="k", is_new=False)),
    ),
    (
        "wrong deletions",
        "no request",
        modify(build_import, lambda h: setattr(h.remove_viewers().task, "deleted_at", 120)),
    ),
    ("wrong deletions", "a child kept", modify(build_deletion, keep_child)),
    (
        "stale writes",
        "a row after a deletion",
        modify(build_deletion, lambda h: setattr(h, "rows", [(ROW, 112)])),
    ),
    (
        "undelivered endings",
        "a deletion",
        modify(build_deletion, lambda h: vars(h.recordings[0]).update(done=False, error=None)),
    ),
]

VALID_HISTORIES = {
    **{name: modify(build_import, change) for name, change in VALID_IMPORT_CHANGES.items()},
    "a map": build_map,
    "a map that fails with its child": lambda: build_map(None, "cancelled"),
    "a cancelled tree": build_cancelled_tree,
    "a cascade that a fault delayed": lambda: build_cancelled_tree(10, fault="cut"),
    "progress across a retry": build_retried_progress,
    "a timeout of every attempt": lambda: build_failure("timeout"),
    "a deadline": lambda: build_failure("deadline_exceeded", attempt_count=1, deadline=3),
    "no retry after a reused once name": modify(
        lambda: build_failure("error", "name_reuser", attempt_count=1),
        lambda h: h.add_note("refused_name", "t", attempt=1),
    ),
    "once across a wait": build_once,
    "once again after a result was lost": modify(
        build_once,
        lambda h: (
            h.notes["once_result"].pop(0),
            h.notes["once_call"][0].update(attempt=2),
            add_once_call(h, attempt=1),
        ),
    ),
    "a key that is reused after the ending": build_keyed_tasks,
    "one key for two jobs": lambda: build_keyed_tasks(overlap=True, second_job="flood"),
    "a deletion": build_deletion,
}


@pytest.mark.parametrize(
    ("kind", "build_history"),
    [pytest.param(kind, build, id=f"{kind}: {name}") for kind, name, build in CASES],
)
def test_an_anomaly_is_counted_once_and_as_itself(kind, build_history):
    assert checker.tally(checker.check(build_history())) == {kind: 1}


@pytest.mark.parametrize("build_history", VALID_HISTORIES.values(), ids=VALID_HISTORIES)
def test_what_the_guarantees_allow_is_not_counted(build_history):
    assert checker.check(build_history()) == []


@pytest.mark.parametrize(("answer", "expected"), [("nobody", {}), ("somebody", {"wrong results": 1})])
def test_a_job_must_get_the_stored_answer(answer, expected):
    history = SyntheticHistory()
    history.create_task("t", "asker")
    history.start_attempt("t")
    history.add_event("t", "task.prompt_expired", data={"id": "prompt", "value": "nobody"})
    history.complete_task("t", answers=[answer])
    assert checker.tally(checker.check(history)) == expected


@pytest.mark.parametrize(("index", "kind"), [(3, "events after the ending"), (8, "second endings")])
def test_a_viewer_that_goes_on_after_the_ending(index, kind):
    history = build_import()
    history.seen.append(history.seen[index])
    assert checker.tally(checker.check(history)) == {kind: 1, "steps backwards": 1}


def test_a_prompt_that_is_closed_twice():
    history = build_import().remove_viewers()
    history.get_event(5).update(type="task.prompt_expired", data={"id": "prompt"})
    history.get_event(3).update(type="task.answered", data={"id": "prompt", "value": LINE})
    history.writes[0].type = "task.answered"
    assert checker.tally(checker.check(history)) == {"duplicates": 1}


def test_only_a_crash_inside_celery_is_excused():
    theirs = 'Unrecoverable error: \n  File "/taskevents/.venv/site-packages/kombu/message.py"\n'
    assert is_celerys_crash(theirs)
    assert not is_celerys_crash(theirs + '  File "/taskevents/taskevents/publisher.py"')
    assert is_celerys_crash(
        theirs + '[2027-01-08 11:15:27] Error\n  File "/taskevents/taskevents/publisher.py"'
    )
    assert not is_celerys_crash("Killed")


def test_every_count_has_a_case():
    assert {kind for kind, _, _ in CASES} == set(checker.KINDS)


def test_the_checker_imports_nothing_of_the_product():
    imported, names = set(), ("checker", "effects", "endings", "health", "history", "model", "task_log")
    for name in names:
        for node in ast.walk(ast.parse(Path(checker.__file__).with_stem(name).read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    local = {name for name in imported if name.startswith(("tests", "taskevents", "django"))}
    assert {".".join(name.split(".")[:3]) for name in local} <= {f"tests.chaos.{name}" for name in names}


def test_a_seed_fixes_a_schedule_that_has_every_fault():
    assert schedule(EVERYTHING, 1) == schedule(EVERYTHING, 1) != schedule(EVERYTHING, 2)
    faults = {name for name in vars(Faults) if not name.startswith("_")} - {"injected"}
    assert {name for _, name, _ in schedule(EVERYTHING, 1)} == faults


@pytest.mark.parametrize("section", ["campaign", "defences", "peers"])
def test_new_figures_replace_only_their_section_of_the_page(section):
    page = report.PAGE.read_text()
    written = report.with_section(page, section, r"\1 new")
    assert f"<!-- {section} -->\n\\1 new\n<!-- end of {section} -->" in written
    assert report.with_section(written, section, "") == report.with_section(page, section, "")
    assert written.count("<!--") == page.count("<!--")
