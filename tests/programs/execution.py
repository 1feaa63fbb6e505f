"""Executes a program as a real job, injects interruptions and records what the job observes."""

import asyncio
import contextlib
import contextvars
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from asgiref.sync import sync_to_async
from django.db import connections

import taskevents
from taskevents.testing import WorkerLost
from tests.programs.syntax import (
    Ask,
    Checkpoint,
    Gather,
    Guard,
    Loop,
    Map,
    Metric,
    Once,
    Try,
    Write,
    build_child_result,
    format_path,
    get_call_name,
    get_metric_value,
)
from tests.site.models import Row


class InjectedError(Exception):
    """The ordinary exception that an interruption raises."""


class HandledError(Exception):
    """An exception that the program raises and handles itself."""


INTERRUPTION_TYPES = {"worker_lost": WorkerLost, "exception": InjectedError, "retry": taskevents.Retry}

current_execution = contextvars.ContextVar("current_execution")


class Execution:
    """The state of one task's test, which outlives its attempts."""

    def __init__(self, program, interruptions):
        self.program = program
        self.pending_interruptions = list(interruptions)
        self.point_count = 0
        self.lock = threading.Lock()
        self.values = []  # (path, value) for each call that returned, in any attempt.
        self.once_calls = []  # (path, attempt, is_concurrent) for each function that returned.
        self.child_calls = Counter()
        self.lost_attempts = set()
        self.suppressed_errors = []
        self.last_errors = []

    def interrupt_if_due(self, attempt=None):
        with self.lock:
            self.point_count += 1
            pending = self.pending_interruptions
            if not pending or self.point_count <= pending[0].after_points:
                return
            self.point_count, kind = 0, pending.pop(0).kind
        if kind == "worker_lost":
            self.lost_attempts.add(attempt)
        raise INTERRUPTION_TYPES[kind]

    @contextlib.contextmanager
    def record_errors(self):
        self.last_errors = []
        try:
            yield
        except BaseException as error:
            self.last_errors = flatten_errors(error)
            raise


def flatten_errors(error):
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in flatten_errors(member)]
    return [error]


@taskevents.job(backoff=0)
def execute_program(run):
    execution = current_execution.get()
    with execution.record_errors():
        return repr(run_without_loop(Attempt(run, execution).execute_program()))


@taskevents.job(backoff=0)
async def aexecute_program(run):
    execution = current_execution.get()
    with execution.record_errors():
        return repr(await Attempt(run, execution).execute_program())


@taskevents.job(backoff=0, max_attempts=100)
def process_item(run, item):
    execution = current_execution.get()
    execution.interrupt_if_due()
    execution.child_calls[repr(item)] += 1
    return build_child_result(item)


def run_without_loop(coroutine):
    """Run a coroutine that never yields. This lets sync and async programs share one implementation."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError(f"{coroutine!r} yielded in a sync program.")


@dataclass(frozen=True)
class Scope:
    path: tuple
    is_async: bool
    branch: str = ""  # The suffix of stream and metric names, inside a `Gather`.

    def enter(self, index):
        return replace(self, path=(*self.path, index))


class Attempt:
    def __init__(self, run, execution):
        self.run, self.execution, self.program = run, execution, execution.program
        self.values = run.saved.get("values", {})

    async def execute_program(self):
        return await self.execute_block(self.program.body, Scope((), self.program.is_async))

    def interrupt_if_due(self):
        self.execution.interrupt_if_due(self.run.attempt)

    def get_position(self):
        return self.run.saved.get("position", ())

    def is_done(self, path):
        """Whether the statement at `path` ended at or before the checkpoint."""
        position = self.get_position()
        return path == position or path < position[: len(path)]

    async def call_run(self, scope, method_name, /, *args, **kwargs):
        if scope.is_async:
            return await getattr(self.run, f"a{method_name}")(*args, **kwargs)
        return getattr(self.run, method_name)(*args, **kwargs)

    async def execute_block(self, statements, scope):
        values = []
        for index, statement in enumerate(statements):
            self.interrupt_if_due()
            values += await self.execute_statement(statement, scope.enter(index))
        self.interrupt_if_due()
        return values

    async def execute_statement(self, statement, scope):
        """Return the values of the calls that `statement` makes."""
        path, is_done = scope.path, self.is_done(scope.path)
        match statement:
            case Write(stream) if not is_done:
                self.run.write(f"<{format_path(path)}>", stream + scope.branch)
            case Metric(name) if not is_done:
                self.run.metric(**{name + scope.branch: get_metric_value(path)})
            case Checkpoint() if not is_done:
                await self.call_run(scope, "checkpoint", position=path, values=self.values)
            case Guard(body) if self.is_done((*path, len(body))):
                return await self.execute_block(body, scope)
            case Guard() if scope.is_async:
                return await sync_to_async(self.execute_guard)(statement, replace(scope, is_async=False))
            case Guard():
                return self.execute_guard(statement, scope)
            case Loop(body, count):
                values = []
                for index in range(count):
                    values += await self.execute_block(body, scope.enter(index))
                return values
            case Try(body):
                return await self.execute_try(body, scope)
            case Gather():
                return [value for values in await self.execute_gather(statement, scope) for value in values]
            case Ask() | Once() | Map():
                if self.program.repeats_calls or not is_done:
                    execute_call = {Ask: self.execute_ask, Once: self.execute_once, Map: self.execute_map}
                    self.values[path] = await execute_call[type(statement)](statement, scope)
                    self.execution.values.append((path, self.values[path]))
                return [self.values[path]]
        return []

    def execute_guard(self, statement, scope):
        with contextlib.suppress(HandledError), self.run.guard():
            Row.objects.create(batch=format_path(scope.path))
            values = run_without_loop(self.execute_block(statement.body, scope))
            self.run.checkpoint(position=(*scope.path, len(statement.body)), values=self.values)
            self.interrupt_if_due()
            if statement.rolls_back:
                raise HandledError
        return values

    async def execute_try(self, body, scope):
        try:
            return await self.execute_block(body, scope)
        except Exception as error:
            propagated_types = InjectedError, taskevents.Retry, taskevents.InvalidPayload
            if any(isinstance(leaf, propagated_types) for leaf in flatten_errors(error)):
                raise
            self.execution.suppressed_errors.append(error)
            return []

    async def execute_gather(self, statement, scope):
        def execute_branch(index):
            path = (*scope.path, index)
            branch_scope = Scope(path, scope.is_async, f" {format_path(path)}")
            return self.execute_block(statement.branches[index], branch_scope)

        def execute_in_thread(index):
            try:
                return run_without_loop(execute_branch(index))
            finally:
                connections.close_all()

        async def execute_in_task(index):  # A task that is cancelled before it starts creates no coroutine.
            return await execute_branch(index)

        indexes = range(len(statement.branches))
        if not scope.is_async:
            with ThreadPoolExecutor(len(indexes)) as pool:
                futures = [
                    pool.submit(contextvars.copy_context().run, execute_in_thread, index) for index in indexes
                ]
            return [future.result() for future in futures]
        if not statement.task_group:
            return await asyncio.gather(*map(execute_in_task, indexes))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(execute_in_task(index)) for index in indexes]
        return [task.result() for task in tasks]

    async def execute_ask(self, statement, scope):
        position = "" if self.program.repeats_calls else format_path(self.get_position())
        data = {"branch": scope.branch, "position": position, "input": "text"}
        return (await self.call_run(scope, "ask", statement.name, data)).value

    async def execute_once(self, statement, scope):
        body_scope = replace(scope, is_async=scope.is_async and not statement.sync_function)

        async def acompute(path, argument):
            values = await self.execute_block(statement.body, body_scope)
            if statement.raises:
                raise HandledError
            self.execution.once_calls.append((path, self.run.attempt, bool(scope.branch)))
            return argument, path, values

        def compute(path, argument):
            return run_without_loop(acompute(path, argument))

        name, function = get_call_name(statement, scope.path), acompute if body_scope.is_async else compute
        argument = self.run.attempt if statement.changes_argument else 0
        try:
            used_argument, *result = await self.call_run(scope, "once", name, function, scope.path, argument)
        except HandledError:
            return "raised", scope.path
        return "returned" if used_argument == argument else "returned for another argument", *result

    async def execute_map(self, statement, scope):
        items = [(scope.path, item) for item in statement.items]
        if statement.changes_items:
            items.append(("extra", self.run.attempt))
        order = list(range(len(items)))
        if statement.reorders_items:
            random.Random(self.run.attempt).shuffle(order)
        name = get_call_name(statement, scope.path)
        results = await self.call_run(scope, "map", name, process_item, [items[index] for index in order])
        results = [result for _, result in sorted(zip(order, results, strict=False))] + results[len(order) :]
        # A wrong result for the extra item stays in the list, and so differs from the reference.
        if statement.changes_items and results[-1:] == [build_child_result(items[-1])]:
            results.pop()
        return results
