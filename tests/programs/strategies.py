"""Hypothesis strategies for programs and interruptions."""

from datetime import date
from decimal import Decimal
from functools import cache
from uuid import UUID

from hypothesis import strategies as st

from tests.programs.execution import INTERRUPTION_TYPES
from tests.programs.syntax import (
    Ask,
    Checkpoint,
    Gather,
    Guard,
    Interruption,
    Loop,
    Map,
    Metric,
    Once,
    Program,
    Try,
    Write,
)

MAX_DEPTH = 2

# Few statement types in a program make their interactions frequent. A repeated type has a higher weight.
PROFILES = {
    "text": (Write, Write, Once, Once, Checkpoint, Guard),
    "metrics": (Metric, Metric, Metric, Once, Once, Checkpoint, Guard),
    "questions": (Ask, Ask, Ask, Once, Once, Checkpoint, Guard, Loop, Try),
    "children": (Map, Map, Map, Once, Checkpoint, Guard, Try),
    "concurrency": (Gather, Gather, Once, Once, Once, Write, Ask, Map),
    "mixed": (Write, Write, Metric, Ask, Checkpoint, Once, Once, Map, Guard, Try, Loop, Gather),
}

# Several of these are equal in Python, or have the same JSON, and are still different items.
ITEMS = [1, 2, "1", True, 1.0, Decimal(1), None, (1,), [1], {1: 2}, 2**60 + 1, date(2030, 1, 2), UUID(int=1)]

rare_booleans = st.sampled_from([False, False, False, True])


def build_tuples(elements, min_size, max_size):
    return st.lists(elements, min_size=min_size, max_size=max_size).map(tuple)


@cache
def build_statements(types, depth, ambiguous):
    def build_blocks(*excluded_types):
        allowed_types = tuple(kind for kind in types if kind not in excluded_types)
        if not depth or not set(allowed_types) - {Try, Loop, Gather}:
            return st.just(())
        return build_tuples(build_statements(allowed_types, depth - 1, ambiguous), 1, 3)

    changes = rare_booleans if ambiguous else st.just(False)
    names = st.sampled_from([None, "reused"]) if ambiguous else st.none()
    items = st.one_of(build_tuples(st.sampled_from(ITEMS), min_size, 3) for min_size in (0, 2))
    choices = {
        Write: st.builds(Write, st.sampled_from(["output", "output", "notes"])),
        Metric: st.builds(Metric, st.sampled_from(["loss", "loss", "step"])),
        Ask: st.builds(Ask, st.sampled_from(["approve", "approve", "review"])),
        Map: st.builds(Map, items, st.booleans(), changes, names),
        Once: st.builds(Once, build_blocks(), st.booleans(), rare_booleans, changes, names),
        Checkpoint: st.just(Checkpoint()),
        # `once` is refused in a transaction, and other threads are outside it.
        Guard: st.builds(Guard, st.just(()) | build_blocks(Once, Gather, Checkpoint, Guard), st.booleans()),
    }
    if depth:
        choices[Try] = st.builds(Try, build_blocks())
        choices[Loop] = st.builds(Loop, build_blocks(), st.integers(2, 3))
        # Concurrent branches have no single position to checkpoint.
        branches = build_tuples(build_blocks(Checkpoint, Guard), 2, 3)
        choices[Gather] = st.builds(Gather, branches, st.booleans())
    return st.sampled_from([kind for kind in types if kind in choices]).flatmap(choices.get)


def count_points(statements):
    """The number of interruption points that one pass through `statements` reaches."""
    point_count = len(statements) + 1
    for statement in statements:
        match statement:
            case Once(body) | Try(body):
                point_count += count_points(body)
            case Guard(body):
                point_count += count_points(body) + 1
            case Loop(body, count):
                point_count += count_points(body) * count
            case Gather(branches):
                point_count += sum(map(count_points, branches))
    return point_count


@st.composite
def build_cases(draw, profile, *, ambiguous=False):
    """A program and its interruptions.

    With `ambiguous`, `once` and `map` may reuse a name, or change their arguments between attempts.
    """
    is_async, repeats_calls = draw(st.booleans()), draw(st.booleans())
    body = draw(build_tuples(build_statements(PROFILES[profile], MAX_DEPTH, ambiguous), 2, 4))
    # Counted from the end: Hypothesis prefers small integers, and late points leave the most to replay.
    last_point = count_points(body) - 1
    points = st.integers(0, last_point).map(lambda offset: last_point - offset) | st.integers(0, 5)
    interruptions = st.builds(Interruption, st.sampled_from(list(INTERRUPTION_TYPES)), points)
    return Program(body, is_async, repeats_calls), draw(st.lists(interruptions, min_size=1, max_size=6))
