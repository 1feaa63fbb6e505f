"""What it costs to store a call's result, with the check of its arguments."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from django.conf import settings

import taskevents
from benchmarks.measuring import in_turn, seconds, verify
from benchmarks.results import Row
from benchmarks.stage import scaled


def time_once_calls(call_count: int, argument: list[object]) -> float:
    results: list[int] = []
    with taskevents.claim(taskevents.create("once")) as run:
        elapsed = seconds(
            lambda: results.extend(run.once(f"call {n}", len, argument) for n in range(call_count))
        )
    verify(results, [len(argument)] * call_count, "The results of once")
    return elapsed / call_count * 1000


def measure_once() -> Iterator[Row]:
    call_count = scaled(300, 20)
    with ExitStack() as stack:
        if settings.PEERS:
            from benchmarks import dbos_stream

            stack.enter_context(dbos_stream.launched())
        for message_count in (1, 1000):
            messages: list[object] = [
                {"role": "user", "content": f"Message {n}"} for n in range(message_count)
            ]
            candidates = {"ours": partial(time_once_calls, call_count, messages)}
            if settings.PEERS:
                candidates["DBOS"] = partial(dbos_stream.time_steps, call_count, messages)
            costs = in_turn(candidates, "ms")
            work = f"`run.once`, with a {message_count:,}-message list as its argument"
            yield Row(work, costs["ours"], "a DBOS step, which compares no arguments", costs.get("DBOS"))
