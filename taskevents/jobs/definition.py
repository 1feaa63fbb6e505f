"""The `@job` decorator."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from types import CodeType
from typing import Any, Concatenate, Unpack, overload

from taskevents import exact, payloads
from taskevents.exceptions import BadArguments, CallError, InvalidPayload, NotFound
from taskevents.jobs.dispatch import adapter
from taskevents.log import creation
from taskevents.log.creation import Draft, TaskOptions
from taskevents.log.locking import missing
from taskevents.log.settle import settle_before_reuse
from taskevents.models import ENDINGS, Saved, Task, database
from taskevents.twins import twin
from taskevents.worker.run import Run

BACKOFF = (2, 300)

_registry: dict[str, Job[...]] = {}
# The module that defined each path, and that execution's code.
_origins: dict[str, tuple[str, CodeType]] = {}
_signature = cache(inspect.signature)


@dataclass(frozen=True)
class Job[**P]:
    function: Callable[Concatenate[Run, P], Any]
    path: str
    name: str
    queue: str = ""
    retry_on: tuple[type[BaseException], ...] = (Exception,)
    backoff: tuple[float, float] = BACKOFF
    on_end: Callable[[Task], Any] | None = None
    options: TaskOptions = field(default_factory=lambda: TaskOptions())

    def __call__(self, run: Run, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.function(run, *args, **kwargs)

    def using(
        self, *, name: str | None = None, queue: str | None = None, **options: Unpack[TaskOptions]
    ) -> Job[P]:
        """This job, with other options for the tasks that it makes."""
        creation.check_option_names(options, "name", "queue")
        queue = self.queue if queue is None else queue
        return replace(self, name=name or self.name, queue=queue, options=self.options | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Task:
        """Record the call, and send it to the queue when the transaction commits."""
        return creation.store(self.draft(args, kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Task:
        return await twin(self.enqueue)(*args, **kwargs)

    def draft(self, args: tuple[Any, ...], kwargs: dict[str, Any], parent: Task | None = None) -> Draft:
        try:
            arguments = _signature(self.function).bind(None, *args, **kwargs).arguments
        except TypeError as error:
            raise BadArguments(f"{self.name}{_signature(self.function)}: {error}.") from None
        new = creation.draft(self.name, self.options, parent, self.path)
        try:
            new.call = exact.dumps([list(args), kwargs], "The call")
        except InvalidPayload:
            exact.dumps(dict(arguments), "arguments")  # Raises the same, but names the parameter.
            raise
        new.on_end = self.on_end is not None
        new.task.queue = payloads.name(self.queue, "queue", blank=True)
        adapter().check_queue(self.queue)
        return new

    def has_path(self, path: str) -> bool:
        """Whether a task that stores `path` runs this job. A job that has moved may keep its old path too."""
        try:
            return path == self.path or find(path).path == self.path
        except NotFound:
            return False

    def retry_delay(self, errors: list[BaseException], failure_count: int) -> float | None:
        if not any(isinstance(error, self.retry_on) for error in errors):
            return None
        return backoff_delay(failure_count, *self.backoff)


def backoff_delay(failure_count: int, first: float, longest: float) -> float:
    return min(first * 2.0 ** min(failure_count - 1, 40) * random.uniform(1, 1.1), longest)


@overload
def job[**P](function: Callable[Concatenate[Run, P], Any], /) -> Job[P]: ...
@overload
def job[**P](**options: Any) -> Callable[[Callable[Concatenate[Run, P], Any]], Job[P]]: ...
def job(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    queue: str = "",
    retry_on: Any = (Exception,),
    backoff: Any = BACKOFF,
    on_end: Callable[[Task], Any] | None = None,
    **options: Any,
) -> Any:
    """Make a function that takes `run` first into a job. The other options are those of `create`."""
    creation.check_option_names(options, "name", "queue", "retry_on", "backoff", "on_end")
    retry_on = tuple(retry_on) if isinstance(retry_on, tuple | list) else (retry_on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in retry_on):
        raise InvalidPayload(f"retry_on must be exception classes, not {retry_on!r:.60}.")
    bounds = backoff if isinstance(backoff, tuple | list) and len(backoff) == 2 else (backoff, backoff)
    first, longest = (payloads.seconds(bound, "backoff", zero=True) for bound in bounds)
    if on_end is not None and not callable(on_end):
        raise InvalidPayload(f"on_end must be a function that takes the task, not {on_end!r:.60}.")

    def decorate(function: Any) -> Job[...]:
        path = _path_of(function)
        _reserve_path(path)
        settings = TaskOptions(**options)  # type: ignore[typeddict-item]
        _registry[path] = Job(
            function, path, name or function.__name__, queue, retry_on, (first, longest), on_end, settings
        )
        return _registry[path]

    return decorate if function is None else decorate(function)


def _path_of(function: Any) -> str:
    if not inspect.isfunction(function):
        raise TypeError(f'@job takes a function, not {function!r:.60}. To name a job, use @job(name="…").')
    name = function.__qualname__
    if not name.isidentifier():
        raise TypeError(f"A worker could not import {name}: define it at the top level of its module.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} is a generator, so calling it would do nothing. Report with `run`, not yield."
        )
    try:
        _signature(function).bind_partial(None)
    except TypeError:
        raise TypeError(f"{name} must take `run` as its first argument.") from None
    return f"{function.__module__}.{name}"


def _reserve_path(path: str) -> None:
    """A path may be defined again only by a reload of the module that defined it."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    module, code = frame.f_globals.get("__name__", ""), frame.f_code
    if path in _registry and (_origins[path][0] != module or _origins[path][1] is code):
        raise TypeError(
            f"{_origins[path][0]} has defined a job with the path {path} already, and a worker could not "
            "tell the two apart. Give each job a function with its own name; functools.wraps copies it."
        )
    _origins[path] = module, code


def find(path: str) -> Job[...]:
    """The job that was defined at `path`, or that its module imports under that name."""
    if path in _registry:
        return _registry[path]
    module_name, _, name = path.rpartition(".")
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise NotFound(f"This worker has no job {path}: {error}.") from error
    if not isinstance(found := _registry.get(path) or getattr(module, name, None), Job):
        raise NotFound(f"This worker has no job {path}. Was it renamed, or is the worker's code out of date?")
    return found


def retry(task: Any, *, by: Any = None, reason: str = "") -> Task:
    """Run an ended task again, from the start, as a new task. While that is unfinished it is returned."""
    task_id = payloads.task_id(task)
    settle_before_reuse(task_id)
    if not (old := Task.objects.using(database()).filter(pk=task_id).first()):
        raise missing(task_id)
    if old.status not in ENDINGS:
        raise CallError(f"Task {task_id} is still {old.status}; only an ended task can be run again.")
    copied = (
        "name",
        "owner_id",
        "former_owner",
        "scope",
        "subject_type",
        "subject_id",
        "job",
        "queue",
        "max_attempts",
        "lease",
        "timeout",
    )
    new = Draft(Task(retry_of_id=old.id, **{column: getattr(old, column) for column in copied}))
    new.by, new.note = creation.user_id(by, "by"), payloads.storable(payloads.text(reason, "reason")) or None
    if old.deadline and old.deadline > old.created_at:
        new.deadline = (old.deadline - old.created_at).total_seconds()
    if old.job:
        new.call = Saved.objects.using(database()).get(task=old.id, slot="call").value
        current = find(old.job)
        new.task.job, new.on_end = current.path, current.on_end is not None
    # A child's key is unique only under its parent, and the rerun has none.
    if old.key and not old.parent_id:
        creation.set_key(new.task, old.key)
    else:
        new.task.key, new.task.active_key = old.key, payloads.digest("retry", str(old.id))
    return creation.store(new)
