"""DBOS's way to write numbered lines and to store a step's result. Both need a workflow."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from dbos import DBOS, SetWorkflowID

from benchmarks import writers
from benchmarks.measuring import seconds, verify


@DBOS.step()
def stream_lines(count: int) -> float:
    """From a step, DBOS skips the checkpoint that it would write for each call in a workflow."""
    return seconds(lambda: [DBOS.write_stream("lines", writers.payload(n)) for n in range(1, count + 1)])


@DBOS.workflow()
def streaming_workflow(count: int) -> float:
    return stream_lines(count)


@contextmanager
def launched() -> Iterator[None]:
    DBOS(config={"name": "bench", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


def commit_rate(count: int) -> float:
    with SetWorkflowID(workflow := uuid.uuid4().hex):
        took = streaming_workflow(count)
    verify(writers.numbers_in(DBOS.read_stream(workflow, "lines")), range(1, count + 1), "DBOS's stream")
    return count / took


@DBOS.step()
def count_items(items: list[object]) -> int:
    return len(items)


@DBOS.workflow()
def time_steps(call_count: int, argument: list[object]) -> float:
    """Milliseconds for each step."""
    results: list[int] = []
    elapsed = seconds(lambda: results.extend(count_items(argument) for _ in range(call_count)))
    verify(results, [len(argument)] * call_count, "DBOS's results")
    return elapsed / call_count * 1000
