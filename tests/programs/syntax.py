"""The syntax tree of a job program.

A statement's path is its index in each enclosing statement. Paths are unique and sort in execution order,
so they serve as default names, as written text and as checkpoint positions.
"""

from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True)
class Write:
    stream: str = "output"


@dataclass(frozen=True)
class Metric:
    name: str = "loss"


@dataclass(frozen=True)
class Ask:
    name: str = "approve"


@dataclass(frozen=True)
class Map:
    items: tuple = ()
    reorders_items: bool = False  # Each attempt passes the items in another order.
    changes_items: bool = False  # Each attempt adds a different item.
    name: str | None = None


@dataclass(frozen=True)
class Once:
    body: tuple = ()
    sync_function: bool = False  # Async code passes a sync function to `aonce`.
    raises: bool = False  # The function raises after `body`, and the caller handles the exception.
    changes_argument: bool = False  # Each attempt passes a different argument.
    name: str | None = None


@dataclass(frozen=True)
class Checkpoint:
    """Records that every earlier statement is done."""


@dataclass(frozen=True)
class Guard:
    """`run.guard()` around a row insert, `body` and a checkpoint."""

    body: tuple = ()
    rolls_back: bool = False


@dataclass(frozen=True)
class Loop:
    body: tuple = ()
    count: int = 2


@dataclass(frozen=True)
class Try:
    """`try/except Exception` around `body`. The handler suppresses whatever the test did not cause."""

    body: tuple = ()


@dataclass(frozen=True)
class Gather:
    """Concurrent branches: asyncio tasks in async code, threads in sync code.

    Each branch has its own streams, metrics and questions, so the outcome is independent of scheduling.
    """

    branches: tuple = ()
    task_group: bool = False  # `asyncio.TaskGroup` instead of `asyncio.gather`.


@dataclass(frozen=True)
class Program:
    """A resumed program always skips the writes, metrics and guards that precede its checkpoint.

    With `repeats_calls`, it repeats the `once`, `ask` and `map` calls that precede it. Otherwise it reads
    their values from the checkpoint, and includes the checkpoint's position in the data of each question,
    as docs/jobs.md requires of a loop that resumes.
    """

    body: tuple
    is_async: bool = False
    repeats_calls: bool = False


@dataclass(frozen=True)
class Interruption:
    kind: str  # "worker_lost", "exception" or "retry".
    after_points: int  # How many interruption points pass first, counted from the previous interruption.


def format_path(path):
    return ".".join(map(str, path))


def get_metric_value(path):
    return int("1" + "".join(map(str, path)))


def get_call_name(statement, path):
    return statement.name or f"call {format_path(path)}"


def build_child_result(item):
    """A value that a JSON round trip would change."""
    return {1: item, "price": Decimal("1.10")}
