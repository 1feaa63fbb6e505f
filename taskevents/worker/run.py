"""`Run`: a worker's handle on an attempt. Its reports are in `Reporter`, and its facts are here."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db import transaction

from taskevents import exact, payloads
from taskevents.aside import call_outside_loop
from taskevents.clock import as_datetime
from taskevents.exceptions import CallError, ReplayError, Suspended
from taskevents.log import attempts, lifecycle, prompts, sql
from taskevents.log.append import Log
from taskevents.log.facts import Fact
from taskevents.log.prompts import Reply
from taskevents.models import Event, Prompt, Task, database
from taskevents.twins import twin
from taskevents.worker import failures, waits
from taskevents.worker.holder import Holder
from taskevents.worker.once import OnceCall
from taskevents.worker.replay_state import USE_ITEM_KEY, ReplayState
from taskevents.worker.undoable import Undoable
from taskevents.worker.waits import OWNER

T = TypeVar("T")

_WAIT_POLL = 0.1
_CANCEL_MARGIN = 10


class Run(Holder):
    def __init__(self, log: Log, *, suspends: bool = False) -> None:
        super().__init__(log)
        self._suspends = suspends
        self._job = log.row.job
        self._task: Task | None = None
        self._awaited: list[waits.Wait] = []
        self._blocked: list[waits.Wait] = []  # Async waits that have not suspended the job yet.
        self._active_wait_count = 0  # Async waits in progress, blocked or not.
        # The job may skip what it did before this time. A checkpoint of format 1 has no time.
        self._checkpoint_at = log.ledger.checkpoint.get(
            "at", log.now if "seq" in log.ledger.checkpoint else 0
        )
        self._is_failing = False  # An async job has raised, and only its running `once` calls may finish.
        stored_failures = self._load(failures.SLOT) if suspends and self.attempt > 1 else None
        self._replay = ReplayState(
            self,
            self._reported_metrics,
            list(log.ledger.checkpoint.get("spoken", ())),
            failures.parse_failures(stored_failures, log.state["retries"]),
        )
        self._checkpoint = Undoable(
            self._load_checkpoint() if log.ledger.checkpoint else "{}", self._load_checkpoint
        )

    @property
    def task(self) -> Task:
        """The task's row, as it was when first asked for."""
        self._task = self._task or self._load_task()
        return self._task

    def _load_task(self) -> Task:
        task = call_outside_loop(Task.objects.using(database()).filter(pk=self.id).first)
        return task or self._refuse(self._build_deleted_stop())

    @property
    def saved(self) -> dict[str, Any]:
        """Everything that `checkpoint` has stored, in this attempt and earlier ones."""
        return cast("dict[str, Any]", exact.loads(self._checkpoint.get()))

    def _load(self, slot: str) -> str | None:
        return attempts.load(self.id, slot)

    def _load_checkpoint(self) -> str:
        return self._load("checkpoint") or "{}"

    def emit(self, type: str, data: Any = None, *, id: Any = None) -> Event:
        """Append a custom event. An `id` that was used before returns the first event."""
        fact = Fact.checked(type, data, id)
        return self._shortcut(fact.append_to, fact.key) or self._fact(fact.append_to, repeats=fact.repeats)

    def update(self, /, **values: Any) -> None:
        """Merge into `state.data`, which viewers see."""
        cleaned = payloads.clean(values, "data")
        self._fact(lambda log: log.append("data", "task.updated", set={"data": log.state["data"] | cleaned}))

    def checkpoint(self, /, **values: Any) -> None:
        """Merge into `saved`, which is private, and keep the output so far if this attempt fails."""
        exact.dumps(values, "checkpoint")

        def write(log: Log) -> None:
            self._checkpoint.set(log.db, attempts.save_checkpoint(log, values, self._replay.shown_slots))
            self._replay.record_checkpoint(log)

        self._fact(write)

    def flush(self) -> None:
        """Write the buffered reports now, as a fact would."""
        self._fact(lambda log: None)

    def complete(self, result: Any = None) -> None:
        """End the task. This wins over a cancel that has not been raised yet."""
        cleaned = payloads.clean(result, "result")
        if self._suspends:
            self._check_replay()
        statements = waits.prepare_exact_result(self.id, result, cleaned) if self._row.parent_id else []
        self._patiently(lambda: self._complete(cleaned, statements))

    def _check_replay(self) -> None:
        """A job whose calls did not match its stored results must not complete."""
        if unasked := self._replay.get_unasked_prompts():
            since_checkpoint = Prompt.objects.using(database()).filter(
                asked_at__gt=as_datetime(self._checkpoint_at)
            )
            for prompt in since_checkpoint.filter(task=self.id, question__in=unasked):
                self._replay.raise_error(
                    f"An earlier attempt asked {prompt.name!r} more often than this one, so the answers may "
                    f"belong to other items. {USE_ITEM_KEY}"
                )
        for error in self._replay.errors.values():
            raise error

    @contextmanager
    def guard(self) -> Iterator[None]:
        """A transaction that commits only if this attempt still holds the task."""
        self.check()
        db = sql.connection()
        outermost = not db.in_atomic_block
        with transaction.atomic(db.alias):
            self._tag_transaction(db)
            yield
            if not self._ended.get():
                self._fact(lambda log: None, last=outermost)
        self._replay.record_guard()

    def once(self, name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `function` and store its result, or return the one that an earlier attempt stored."""
        with self._replay.enter_call(OnceCall(self, name, function, args, kwargs)) as call:
            if not self._load_result(call):
                self._save_result(call, function(*args, **kwargs))
        return cast("T", call.result)

    async def aonce(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        @sync_to_async
        def call_in_thread() -> Any:
            """A cancelled `await` doesn't stop the thread, so the thread stores the result itself."""
            result = function(*args, **kwargs)
            return result if inspect.isawaitable(result) else self._save_result(call, result)

        self._refuse_if_failing()
        started = time.monotonic()
        with self._replay.enter_call(OnceCall(self, name, function, args, kwargs)) as call:
            try:
                if not await self._aload_result(call):
                    is_async = inspect.iscoroutinefunction(function)
                    awaitable = function(*args, **kwargs) if is_async else await call_in_thread()
                    if awaitable is not None:
                        result = await awaitable
                        # If the next `await` is cancelled, the end of the attempt saves the result.
                        self._replay.unsaved_results[call.slot] = call, result
                        await sync_to_async(self._save_result)(call, result)
            except asyncio.CancelledError:
                if not self._raised:  # The job itself cancelled the call, and may go on without its result.
                    call.failure = {"cancelled_after": time.monotonic() - started}
                raise
        return call.result

    async def _aload_result(self, call: OnceCall) -> bool:
        try:
            return await sync_to_async(self._load_result)(call)
        except failures.CancelledBefore as earlier:
            await asyncio.sleep(2 * earlier.duration + _CANCEL_MARGIN)
        raise ReplayError(
            f"The job cancelled once({call.name!r}) before its wait, but not in this attempt. Put the "
            "timeout inside the function."
        )

    def _check_halt(self, *, logging: bool = False) -> None:
        """When another call suspends the job, a running `once` function may finish, or it would run twice."""
        is_suspending = isinstance(self._raised, Suspended) and not self._stop and not self._closed
        if not (is_suspending and self._replay.is_in_unblocked_function()):
            super()._check_halt(logging=logging)

    def _refuse_if_failing(self) -> None:
        if self._is_failing and not self._replay.get_enclosing_calls():
            raise asyncio.CancelledError

    async def _finish_once_calls(self) -> None:
        """The event loop is about to close, which would cancel functions between their effect and result."""
        self._is_failing, deadline = True, time.monotonic() + self._lease
        while self._replay.has_unblocked_calls() and time.monotonic() < deadline:
            await asyncio.sleep(_WAIT_POLL)

    def _load_result(self, call: OnceCall) -> bool:
        """False if the function has to be called."""
        self.check()
        if sql.is_in_transaction(sql.connection()):
            raise ReplayError(
                f"once({call.name!r}) can't be called inside guard() or atomic(): a rollback would discard "
                "its result, and the function would run again. Call it before the transaction."
            )
        self._replay.replay_failure(call)
        if is_stored := call.load(self.id):
            self._replay.replay_result(call)
        call.is_function_running = not is_stored
        return is_stored

    def _save_result(self, call: OnceCall, result: Any) -> None:
        call.is_function_running = False
        self._replay.unsaved_results.pop(call.slot, None)

        def write(log: Log) -> bool:
            call.save(log, result)
            return True

        if not self._shortcut(write):
            self._fact(write, despite=(Suspended,))
        self._replay.mark_shown(call)

    def ask(
        self, name: str, data: Any = None, *, to: Any = OWNER, timeout: Any = None, default: Any = None
    ) -> Reply:
        """Put a question to people and wait. A job frees its worker; a bare claim blocks."""
        with ExitStack() as stack:
            return cast("Reply", self._wait(self._prepare_answer(name, data, to, timeout, default, stack)))

    async def aask(
        self, name: str, data: Any = None, *, to: Any = OWNER, timeout: Any = None, default: Any = None
    ) -> Reply:
        with ExitStack() as stack:
            reply = await self._await(lambda: self._prepare_answer(name, data, to, timeout, default, stack))
        return cast("Reply", reply)

    def pose(
        self, name: str, data: Any = None, *, to: Any = OWNER, timeout: Any = None, default: Any = None
    ) -> None:
        """Open a prompt without waiting, so that several are open at once. `ask` it for its answer."""
        answer = self._prepare_answer(name, data, to, timeout, default)
        self._replay.record_pose(answer.digest)
        self._fact(answer.is_over)

    def _prepare_answer(
        self, name: str, data: Any, to: Any, timeout: Any, default: Any, asking: ExitStack | None = None
    ) -> waits.Answer:
        """With `asking`, the question takes its turn, and is open until that stack exits."""
        asked = waits.question(self.task, name, data, to, timeout, default)
        users = [self.task.former_owner] if to is OWNER and self.task.former_owner else asked.users
        question = payloads.digest(asked.name, asked.data, [str(user) for user in users], asked.permission)
        prompt = self._replay.get_next_prompt(
            question, name, has_input=bool(prompts.get_input_type(asked.data))
        )
        if asking:
            self._replay.open_question(question, name)
            asking.callback(self._replay.close_question, question)
        return waits.Answer(asked, prompt, data, default)

    def map(self, name: str, job: waits.ChildJob, items: Iterable[Any]) -> list[Any]:
        """Run `job` on each item as a child task, wait for all of them, and return their results in order."""
        return cast("list[Any]", self._wait(self._children(name, job, items)))

    async def amap(self, name: str, job: waits.ChildJob, items: Iterable[Any]) -> list[Any]:
        return cast("list[Any]", await self._await(lambda: self._children(name, job, items)))

    def _children(self, name: str, job: waits.ChildJob, items: Iterable[Any]) -> waits.Children:
        # Not `self.task`: the children inherit the owner, whom the job may have deleted since.
        children = waits.Children(self._load_task(), name, job, items)
        self._replay.reserve_name(children.key, name)
        return children

    def _wait(self, wait: waits.Wait) -> Any:
        while not self._look(wait):
            if self._suspends:
                self._suspend([*self._blocked, wait])
            while not self._has_news():
                time.sleep(_WAIT_POLL)
        return self._get_outcome(wait)

    def _get_outcome(self, wait: waits.Wait) -> Any:
        with self._replay.track_error(wait.key):
            return wait.outcome()

    async def _await(self, prepare: Callable[[], waits.Wait]) -> Any:
        self._refuse_if_failing()
        self._active_wait_count += 1
        try:
            wait, over = await sync_to_async(lambda: (wait := prepare(), self._look(wait)))()
            with self._mark_blocked(wait):
                while not over:
                    # Suspending cancels the job's other asyncio tasks. So gathered questions must all be
                    # open by then, and no `once` function may be between its effect and its result.
                    if self._suspends and not self._is_failing and not self._has_unblocked_calls():
                        self._suspend(self._blocked)
                    await asyncio.sleep(_WAIT_POLL)
                    over = await sync_to_async(lambda: self._has_news() and self._look(wait))()
            return await sync_to_async(self._get_outcome)(wait)
        finally:
            self._active_wait_count -= 1

    @contextmanager
    def _mark_blocked(self, wait: waits.Wait) -> Iterator[None]:
        enclosing_calls = self._replay.get_enclosing_calls()
        self._blocked.append(wait)
        for call in enclosing_calls:
            call.blocked_wait_count += 1
        try:
            yield
        finally:
            self._blocked.remove(wait)
            for call in enclosing_calls:
                call.blocked_wait_count -= 1

    def _has_unblocked_calls(self) -> bool:
        return self._active_wait_count > len(self._blocked) or self._replay.has_unblocked_calls()

    def _suspend(self, awaited: list[waits.Wait]) -> NoReturn:
        for call in self._replay.get_enclosing_calls():
            call.blocked_wait_count += 1
        self._awaited += [wait for wait in awaited if wait not in self._awaited]
        self._raised, self._halted = self._raised or Suspended(f"Task {self.id} is waiting."), True
        self._raise_stop(self._raised)

    def _look(self, wait: waits.Wait) -> bool:
        in_transaction = sql.connection().in_atomic_block

        def look(log: Log) -> bool:
            if (over := wait.is_over(log)) or self._suspends:
                return over
            if in_transaction:
                raise CallError(
                    "A run can't wait inside a transaction: nobody else would see what it waits for."
                )
            lifecycle.wait(log, [wait.key], keep_worker=True)
            return False

        return self._fact(look, despite=(Suspended,))

    def _has_news(self) -> bool:
        self.check()
        return (
            not Task.objects.using(database()).filter(pk=self.id, head=self._head, status="waiting").exists()
        )

    aemit = twin(emit)
    aupdate = twin(update)
    acheckpoint = twin(checkpoint)
    aflush = twin(flush)
    acomplete = twin(complete)
    apose = twin(pose)
    acheck = twin(Holder.check)
