"""What a run leaves behind, read from its files and by plain SQL. Nothing here imports the product."""

import json
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Write:
    """One call that tried to write a value.

    Its status is `committed` if the caller was told so, `aborted` if it was refused, rolled back or never
    reached its commit, and otherwise `unknown`: it may or may not have taken effect.
    """

    value: str
    type: str  # Of the event that carries it, or "row".
    task: str
    attempt: int | None
    status: str
    report: bool = False
    number: int | None = None  # Of a row that must be made exactly once.


@dataclass
class Stored:
    seq: int
    event: dict
    committed_at: float
    diagnostics: str = ""


@dataclass
class Task:
    head: int
    state: dict  # As on its row, without the text.
    log: list[Stored] = field(default_factory=list)
    ended_at: float | None = None
    parent: str | None = None
    deleted_at: float | None = None


@dataclass
class Attempt:
    pid: int
    started_at: float
    node: str


@dataclass
class Fault:
    """An injected fault that hit a process (`pid`), all processes of a `node`, or everything (neither).

    Its effect is `kill` if the process never runs again, `pause` if it is unavailable from `start` to `end`,
    and `cut` if one of its database connections was closed.
    """

    effect: str
    start: float
    end: float
    node: str | None = None
    pid: int | None = None

    def hits(self, attempt):
        return self.pid == attempt.pid if self.pid else self.node in (attempt.node, "database", None)


@dataclass
class Recording:
    """One viewer's sight of one task: (what, seq, value), where `what` is event, view, snapshot or reset."""

    viewer: str
    task: str
    start: int | None
    seen: list
    done: bool = True
    error: str | None = None


@dataclass
class History:
    lease: float
    tasks: dict[str, Task] = field(default_factory=dict)
    attempts: dict[tuple[str, int], Attempt] = field(default_factory=dict)
    rows: list[tuple[str, float]] = field(default_factory=list)  # A value, and when it was committed.
    writes: list[Write] = field(default_factory=list)  # In program order.
    notes: dict[str, list[dict]] = field(
        default_factory=lambda: defaultdict(list)
    )  # The rest of the journal.
    recordings: list[Recording] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    orphans: list[tuple[str, str]] = field(default_factory=list)  # A table, and a missing task that it names.
    database_log: str = ""

    def get_notes(self, kind, task_id):
        return [note for note in self.notes[kind] if note["task"] == task_id]

    def get_writes(self, task_id):
        return [write for write in self.writes if write.task == task_id]

    def find_faults(self, start, end, attempt=None):
        """The faults from `start` to `end`; with `attempt`, those that hit its process or the database."""
        overlapping = (fault for fault in self.faults if fault.start <= end and fault.end >= start)
        return [fault for fault in overlapping if not attempt or fault.hits(attempt)]


def load(directory, connection, lease, database_log):
    history = History(lease, database_log=database_log)
    _load_journal(history, directory / "journal")
    _load_database(history, connection)
    saved = json.loads((directory / "viewers.json").read_text())
    for recording in saved["recordings"]:
        recording["seen"] = [(what, seq, saved["values"][index]) for what, seq, index in recording["seen"]]
        history.recordings.append(Recording(**recording))
    return history


def _load_journal(history, path):
    calls = {}
    for entry in map(json.loads, path.read_text().splitlines()):
        if entry["is"] == "write":
            keys = ("type", "task", "attempt", "status", "report", "number")
            details = {key: entry[key] for key in keys if key in entry}
            calls[entry["call"]] = [Write(value, **details) for value in entry["values"]]
            history.writes += calls[entry["call"]]
        elif entry["is"] == "outcome":
            for write in (write for call in entry["calls"] for write in calls[call]):
                write.status = entry["status"]
        elif entry["is"] == "fault":
            history.faults.append(Fault(**entry["fault"]))
        else:
            history.notes[entry["is"]].append(entry)


def _as_seconds(timestamp):
    return f"extract(epoch FROM {timestamp})::float8"


def _load_database(history, connection):
    """The `all_…` views of site/archive.py include deleted rows."""
    select = connection.execute
    select("BEGIN ISOLATION LEVEL REPEATABLE READ")
    for task, head, state, *columns in select(
        f"SELECT id::text, head, state_json::json, {_as_seconds('ended_at')}, parent_id::text, "
        f"{_as_seconds('deleted_at')} FROM all_tasks"
    ):
        history.tasks[task] = Task(head, state, [], *columns)
    for task, *columns in select(
        f"SELECT task_id::text, seq, body::json, {_as_seconds('coalesce(committed_at, deleted_at)')}, "
        "coalesce(diagnostics, '') FROM all_events ORDER BY seq"
    ):
        history.tasks[task].log.append(Stored(*columns))
    nodes = {note["pid"]: note["node"] for note in history.notes["process"]}
    for task, number, worker, started_at in select(
        f"SELECT task_id::text, number, worker, {_as_seconds('started_at')} FROM all_attempts"
    ):
        pid = int(worker.rpartition(":")[2])
        history.attempts[task, number] = Attempt(pid, started_at, nodes[pid])
    for table in ("event", "attempt", "saved", "prompt"):
        history.orphans += select(
            f"SELECT DISTINCT '{table}', task_id::text FROM taskevents_{table} "
            "WHERE task_id NOT IN (SELECT id FROM taskevents_task)"
        )
    committed_at = _as_seconds("pg_xact_commit_timestamp(xmin)")
    history.rows = select(f"SELECT batch, {committed_at} FROM testsite_row").fetchall()
