"""Random programs of claims, facts, reports and nested transactions, against a small model.

The background writer runs for real, so the model knows each report's place, but not when it is written.
"""

import contextlib
import copy
import itertools
from dataclasses import dataclass, field

import pytest
from django.db import transaction
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import taskevents
from taskevents import Busy, Cancelled, Conflict, Failure, Finished, NotFound, Retry, Superseded, clock
from tests.live.viewers import ENDINGS, View
from tests.support.waiting import wait_for

LEASE, MAX_ATTEMPTS = 600, 3
REPORTS = ("task.log", "task.text")
ids = st.sampled_from([None, "a", "b"])
names = st.sampled_from(["x", "y"])


class Undo(Exception):
    pass


@dataclass
class Worker:
    claim: object
    run: object
    inherited_text: str
    calls: list = field(default_factory=list)  # Its reports and custom events, as (type, value).
    told_to_cancel: bool = False

    def text(self, calls):
        return self.inherited_text + "".join(value for type, value in calls if type == "task.text")


@dataclass
class Stored:
    """The part of the model that a rollback undoes."""

    facts: list = field(default_factory=lambda: [("task.created", None)])
    status: str = "pending"
    cancel_requested: bool = False
    failures: int = 0
    attempts: list = field(default_factory=list)  # Indexes into `workers`, as is `holder`.
    holder: int | None = None
    flushed: dict = field(default_factory=dict)  # For each worker, how many calls must be written by now.
    ids: dict = field(default_factory=dict)
    data: dict = field(default_factory=dict)
    saved: dict = field(default_factory=dict)
    kept_text: str = ""
    prompts: dict = field(default_factory=dict)  # Whether each is open.

    @property
    def ended(self):
        return self.status in ENDINGS

    def add(self, type, value=None):
        self.facts.append((type, value))

    def end(self, status):
        self.status = status
        self.cancel_requested |= status == "cancelled"
        self.add(f"task.{status}")

    def release(self, *, failure):
        self.holder, self.failures = None, self.failures + failure
        if self.failures == MAX_ATTEMPTS:
            self.end("failed")
        elif self.cancel_requested:
            self.end("cancelled")
        else:
            self.status = "pending"
            self.add("task.retrying")


def raises(error):
    return pytest.raises(error) if error else contextlib.nullcontext()


class Program(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.numbers = itertools.count()
        self.key = f"key {taskevents.create('spare').id}"
        self.task, self.stored, self.workers = self.create(), Stored(), []
        self.blocks = []  # The open `with` blocks: ("claim", worker) or ("atomic", context, before, guarded).

    def create(self):
        return taskevents.create("work", key=self.key, lease=LEASE, max_attempts=MAX_ATTEMPTS)

    def running(self):
        return [block[1] for block in self.blocks if block[0] == "claim"]

    def outside_the_workers_transactions(self):
        kinds = [block[0] for block in self.blocks]
        return "claim" not in kinds or "atomic" not in kinds[kinds.index("claim") :]

    def pick(self, newest):
        index = self.running()[-1 if newest else 0]
        return index, self.workers[index]

    def refusal(self, index):
        if self.stored.holder != index:
            return Superseded
        if self.stored.status in ("completed", "failed"):
            return Finished
        return Cancelled if self.stored.cancel_requested else None

    def fact(self, index, call, refusal):
        """Whether the call was accepted. One that is not superseded writes the reports before it."""
        with raises(refusal):
            call()
        worker = self.workers[index]
        worker.told_to_cancel |= refusal is Cancelled
        if not refusal:
            self.stored.flushed[index] = len(worker.calls)
        return not refusal

    @rule()
    def create_again(self):
        if not self.stored.ended:
            assert self.create().id == self.task.id
        elif not self.blocks:
            self.task, self.stored, self.workers = self.create(), Stored(), []
            assert self.task.is_new

    @rule()
    def claim(self):
        claim, stored = taskevents.claim(self.task), self.stored
        with raises(Finished if stored.ended else Busy if stored.status == "running" else None):
            run = claim.__enter__()
        if stored.status == "pending":
            stored.status, stored.holder = "running", len(self.workers)
            stored.attempts.append(stored.holder)
            stored.add("task.started")
            self.workers.append(Worker(claim, run, stored.kept_text))
            self.blocks.append(("claim", stored.holder))
            assert run.attempt == len(stored.attempts)

    @precondition(lambda self: self.blocks and self.blocks[-1][0] == "claim")
    @rule(error=st.sampled_from([OSError, OSError, Retry, None, Failure]))
    def leave_claim(self, error):
        index, stored = self.blocks.pop()[1], self.stored
        worker = self.workers[index]
        assert not worker.claim.__exit__(error, error and error(), None)
        if stored.holder != index or stored.ended:
            return
        stored.flushed[index] = len(worker.calls)
        if worker.told_to_cancel:
            stored.end("cancelled")
        elif error in (None, Failure):
            stored.end("failed" if error else "completed")
        else:
            stored.release(failure=error is OSError)

    @rule(guarded=st.booleans(), newest=st.booleans())
    def begin(self, guarded, newest):
        index, worker = self.pick(newest) if guarded and self.running() else (None, None)
        context = worker.run.guard() if worker else transaction.atomic()
        if worker and (refusal := self.refusal(index)):
            either = (
                (Cancelled, Finished) if refusal is Finished and self.stored.cancel_requested else refusal
            )
            with pytest.raises(either):
                context.__enter__()
            worker.told_to_cancel |= refusal is Cancelled
        else:
            context.__enter__()
            self.blocks.append(("atomic", context, copy.deepcopy(self.stored), index))

    @precondition(lambda self: self.blocks and self.blocks[-1][0] == "atomic")
    @rule(commit=st.booleans())
    def leave_transaction(self, commit):
        _, context, before, guarded = self.blocks.pop()
        context.__exit__(*((None, None, None) if commit else (Undo, Undo(), None)))
        if not commit:
            self.stored = before
        elif guarded is not None and not self.stored.ended:
            self.stored.flushed[guarded] = len(self.workers[guarded].calls)

    @precondition(running)
    @rule(newest=st.booleans(), types=st.lists(st.sampled_from(REPORTS), min_size=1, max_size=3))
    def report(self, newest, types):
        index, worker = self.pick(newest)
        for type in types:
            value = f"{next(self.numbers)} "
            try:
                (worker.run.log if type == "task.log" else worker.run.write)(value)
            except Cancelled, Finished, Superseded:
                assert self.refusal(index)
                worker.told_to_cancel |= self.refusal(index) is Cancelled
            else:
                worker.calls.append((type, value))

    @rule(by_worker=st.booleans(), newest=st.booleans(), id=ids, same_data=st.booleans())
    def emit(self, by_worker, newest, id, same_data):
        stored, first = self.stored, self.stored.ids.get(id)
        value = first if first and same_data else f"{next(self.numbers)} "
        index, worker = self.pick(newest) if by_worker and self.running() else (None, None)
        refusal = self.refusal(index) if worker else Finished if stored.ended else None
        if first and refusal is not Superseded:
            refusal = None if same_data else Conflict

        def call():
            event = (
                worker.run.emit("row", value, id=id)
                if worker
                else taskevents.emit(self.task, "row", value, id=id)
            )
            assert (event.data, event.is_new) == (value, not first)

        if worker and not first:
            self.fact(index, call, refusal)
        else:
            with raises(refusal):
                call()
        if not refusal and not first:
            stored.add("row", value)
            stored.ids |= {id: value} if id else {}
            if worker:
                worker.calls.append(("row", value))

    @precondition(running)
    @rule(newest=st.booleans(), name=names)
    def update(self, newest, name):
        (index, worker), values = self.pick(newest), {name: next(self.numbers)}
        if self.fact(index, lambda: worker.run.update(**values), self.refusal(index)):
            self.stored.data |= values
            self.stored.add("task.updated")

    @precondition(running)
    @rule(newest=st.booleans(), name=names)
    def checkpoint(self, newest, name):
        (index, worker), values = self.pick(newest), {name: next(self.numbers)}
        if self.fact(index, lambda: worker.run.checkpoint(**values), self.refusal(index)):
            self.stored.saved |= values
            self.stored.kept_text = worker.text(worker.calls)
            self.stored.add("task.checkpoint")

    @precondition(running)
    @rule(newest=st.booleans(), name=names)
    def pose(self, newest, name):
        (index, worker), prompts = self.pick(newest), self.stored.prompts
        if (
            self.fact(index, lambda: worker.run.pose(name, to="auth.view_user"), self.refusal(index))
            and name not in prompts
        ):
            prompts[name] = True
            self.stored.add("task.asked")

    @precondition(lambda self: self.stored.prompts)
    @rule(name=names)
    def answer(self, name):
        refusal = {True: None, False: Conflict, None: NotFound}[self.stored.prompts.get(name)]
        with raises(Finished if self.stored.ended else refusal):
            taskevents.answer(self.task, name, "yes")
            self.stored.prompts[name] = False
            self.stored.add("task.answered")

    @precondition(lambda self: self.running() and len(self.stored.facts) > 4)
    @rule(newest=st.booleans())
    def complete(self, newest):
        index, worker = self.pick(newest)
        refusal = self.refusal(index)
        wins = refusal is Cancelled and not worker.told_to_cancel and not self.stored.ended
        if self.fact(index, worker.run.complete, None if wins else refusal):
            self.stored.end("completed")

    @precondition(lambda self: self.outside_the_workers_transactions() and len(self.stored.facts) > 4)
    @rule(force=st.booleans())
    def cancel(self, force):
        stored = self.stored
        assert taskevents.cancel(self.task, force=force) == (not stored.ended)
        if not stored.ended and (force or stored.holder is None):
            stored.end("cancelled")
        elif not stored.ended and not stored.cancel_requested:
            stored.cancel_requested = True
            stored.add("task.cancel_requested")
            wait_for(lambda: taskevents.snapshot(self.task).state["cancel_requested"])

    @precondition(lambda self: self.stored.status == "running" and len(self.running()) == len(self.blocks))
    @rule()
    def lose_the_worker(self):
        def lost():
            clock.offset += LEASE + 1
            return taskevents.snapshot(self.task).state["status"] != "running"

        wait_for(lost, interval=0.001)
        self.stored.release(failure=not self.stored.cancel_requested)

    @invariant()
    def the_log_is_the_model(self):
        snapshot, view, stored = taskevents.snapshot(self.task), View(), self.stored
        for event in itertools.islice(taskevents.replay(self.task), snapshot.seq):
            view.take(event.as_dict())
        state = snapshot.state
        assert view.state == state
        assert (state["status"], state["attempt"]) == (stored.status, len(stored.attempts))
        assert (state["data"], state["cancel_requested"]) == (stored.data, stored.cancel_requested)
        opened = {name for name, is_open in stored.prompts.items() if is_open and not stored.ended}
        assert {prompt["name"] for prompt in state["prompts"].values()} == opened

        log = [(event["attempt"], call) for event in view.events for call in calls_in(event)]
        assert [call for _, call in log if call[0] not in REPORTS] == stored.facts
        for number, index in enumerate(stored.attempts, 1):
            worker = self.workers[index]
            surviving = [call for call in worker.calls if call[0] in REPORTS or call in stored.facts]
            written = [call for attempt, call in log if attempt == number and call in worker.calls]
            assert written == surviving[: len(written)]
            assert set(worker.calls[: stored.flushed.get(index, 0)]) & set(surviving) <= set(written)
            if number == len(stored.attempts):
                assert state["text"].get("output", "") == worker.text(written)
            if index == stored.holder:
                assert worker.run.saved == stored.saved

    def teardown(self):
        for kind, context, *_ in reversed(self.blocks):
            (self.workers[context].claim if kind == "claim" else context).__exit__(Undo, Undo(), None)


def calls_in(event):
    match event["type"]:
        case "task.text":
            return [("task.text", f"{word} ") for word in event["append"]["output"].split()]
        case "task.log":
            return [("task.log", event["data"]["message"])]
        case "task.withdrawn":
            return []
        case type:
            return [(type, event["data"] if type == "row" else None)]


@pytest.mark.every_database
def test_random_programs_match_the_model(transactional_db, configure, monkeypatch):
    configure(TASKEVENTS={"CANCEL_GRACE": 10**6})
    monkeypatch.setattr(clock, "offset", 0.0)
    quick = settings(
        max_examples=30,
        stateful_step_count=50,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Program, settings=quick)
