"""Samples a scenario and every Python process that it starts, and prints where each spent its time."""

import re
import signal
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import Process

SHOWN = 14
ROLES = ("daphne", "uvicorn", "celery", "multiprocessing", "benchmarks.scenario")


@contextmanager
def sampling(pid: int, path: Path | None) -> Iterator[None]:
    """Saves folded stacks, which speedscope and flamegraph.pl read."""
    if not path:
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["--subprocesses", "--nonblocking", "--function", "--full-filenames", "--format", "raw"]
    program = Path(sys.executable).with_name("py-spy")
    with Process(program, "record", "--pid", pid, "--output", path.resolve(), *options) as spy:
        yield
        spy.signal(signal.SIGINT)
        spy.check()
    print(digest(path.read_text()), f"All stacks are in {path}.\n", sep="\n", file=sys.stderr)


def digest(folded: str) -> str:
    own: dict[str, Counter[str]] = defaultdict(Counter)
    ours: dict[str, Counter[str]] = defaultdict(Counter)
    for text in folded.splitlines():
        stack, _, count = text.rpartition(" ")
        command, _, calls = stack.rpartition("process ")[2].rpartition('";')
        if not calls or ("<module> (" in calls.partition(";")[2] and "importlib" in calls):
            continue
        role = next((role for role in ROLES if role in command), command)
        frames = [re.sub(r"\(.*/([^/]+/[^/]+)\)", r"(\1)", frame) for frame in calls.split(";")]
        own[role][frames[-1]] += int(count)
        for frame in {
            short for short, full in zip(frames, calls.split(";"), strict=True) if "/taskevents/" in full
        }:
            ours[role][frame] += int(count)
    report = []
    for role, counts in own.items():
        for title, ranking in (
            ("in the function itself", counts),
            ("in taskevents, with callees", ours[role]),
        ):
            report.append(f"\n{role}, {counts.total()} samples after start-up, {title}:")
            report += [f"  {n / counts.total():4.0%} {frame}" for frame, n in ranking.most_common(SHOWN)]
    return "\n".join(report)
