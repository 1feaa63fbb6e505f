"""Builds histories without a cluster, for the checker's tests."""

from copy import deepcopy

from tests.chaos.history import Attempt, Fault, History, Recording, Stored, Task, Write
from tests.chaos.model import JOBS

LEASE, PID, NODE = 3, 7, "worker-1"


class SyntheticHistory(History):
    """Each event commits one second after the last, from 101. The methods journal what a job would."""

    def __init__(self):
        super().__init__(LEASE)
        self.now, self.calls, self.completion_count = 100, {}, 0

    def add_event(self, task_id, type, **fields):
        task, changes = self.tasks[task_id], fields.get("set", {})
        self.now, task.head = self.now + 1, task.head + 1
        task.state |= {key: value for key, value in changes.items() if key != "text"}
        event = {"seq": task.head, "id": f"id {task.head}", "type": type, "attempt": task.state["attempt"]}
        task.log.append(Stored(task.head, event | fields, self.now))

    def add_note(self, kind, task=None, at=None, **fields):
        self.notes[kind].append({"at": at or self.now, "pid": PID, "node": NODE, "task": task, **fields})

    def add_fault(self, effect, start, end=None, **target):
        self.faults.append(Fault(effect, start, end or start, **target))

    def add_pulses(self, start, end):
        for index in range(round((end - start) / 0.2)):
            self.add_note("pulse", at=start + 0.2 * index)

    def add_enqueue_note(self, task_id, job, argument=0, **options):
        defaults = {"is_new": True, "called_at": self.now, "key": None, "deadline": None, "parent": None}
        self.add_note("enqueue", task_id, job=job, argument=argument, **defaults | options)

    def create_task(self, task_id, job, argument=0, *, parent=None, by_map=False, **options):
        self.tasks[task_id], self.calls[task_id] = Task(0, {}, parent=parent), (job, argument)
        if not by_map:
            self.add_enqueue_note(task_id, job, argument, parent=parent, **options)
        state = {"status": "pending", "attempt": 0, "text": {}, "children": {}, "result": None}
        self.add_event(task_id, "task.created", set=state)

    def start_attempt(self, task_id):
        number, (job, argument) = self.tasks[task_id].state["attempt"] + 1, self.calls[task_id]
        self.add_event(task_id, "task.started", set={"status": "running", "attempt": number})
        self.attempts[task_id, number] = Attempt(PID if number == 1 else PID + 1, self.now, NODE)
        self.add_note("task_started", task_id, attempt=number)
        self.add_note("attempt", task_id, attempt=number, job=job, argument=argument)

    def report_progress(self, task_id, current, total):
        attempt = self.tasks[task_id].state["attempt"]
        self.add_note("progress", task_id, attempt=attempt, current=current, total=total)
        self.add_event(task_id, "task.progress", set={"progress": {"current": current, "total": total}})

    def count_children(self, task_id, progress=None, **counts):
        changes = {"progress": {"current": progress[0], "total": progress[1]}} if progress else {}
        self.add_event(task_id, "task.children", set={"children": counts, **changes})

    def retry_task(self, task_id, code):
        self.add_event(task_id, "task.retrying", data={"error": {"code": code}}, set={"status": "pending"})

    def end_task(self, task_id, status, **changes):
        self.add_event(task_id, f"task.{status}", set={"status": status, **changes})
        self.add_note("task_ended", task_id, status=status)
        if JOBS[self.calls[task_id][0]].has_on_end:
            self.add_note("on_end", task_id, status=status)

    def complete_task(self, task_id, **fields):
        self.completion_count += 1
        value, attempt = f"w_c{self.completion_count:011x}", self.tasks[task_id].state["attempt"]
        self.writes.append(Write(value, "task.completed", task_id, attempt, "unknown"))
        self.end_task(task_id, "completed", result={"value": value, **fields})

    def fail_task(self, task_id, code, **changes):
        self.end_task(task_id, "failed", error={"code": code}, **changes)

    def watch_task(self, task_id):
        """Add a viewer that asked for every event and has seen them all, and return what it saw."""
        seen = [("event", stored.seq, deepcopy(stored.event)) for stored in self.tasks[task_id].log]
        self.recordings.append(Recording("socket-1", task_id, 0, seen))
        return seen

    def remove_viewers(self):
        self.recordings = []
        return self

    def get_event(self, seq, task_id="t"):
        return self.tasks[task_id].log[seq - 1].event

    def replace_in_ending(self, task_id="t", **changes):
        """Change the final state, both in the last event and on the task's row."""
        self.tasks[task_id].log[-1].event["set"].update(changes)
        self.tasks[task_id].state.update(changes)
