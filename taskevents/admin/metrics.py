"""A line chart for each of a task's metrics, over time."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from typing import Any

from taskevents.admin import events, words
from taskevents.admin.events import Entry
from taskevents.log import sql
from taskevents.models import Event, Task

_POINTS = 300
_WIDTH, _HEIGHT = 300, 80  # The chart's viewBox.


def charts(task: Task) -> dict[str, Any]:
    if not (latest := task.state["metrics"]):
        return {}
    reported = events.of(task).filter(kind="metric")
    entries = events.read(reported.order_by("seq")[: _POINTS + 1])
    if sampled := len(entries) > _POINTS:
        last = reported.order_by("-seq").values_list("seq", flat=True).first() or 0
        entries = events.read(reported.filter(seq__in=_spread(task, entries[0].seq, last)))
    series, withdrawals = defaultdict(list), _read_withdrawals(task)
    for entry in entries:
        for name, value in _values(entry, sampled).items():
            if _is_withdrawn(withdrawals, name, entry.seq):
                continue
            if not isinstance(value, str):  # "NaN" and "Infinity" have no place on an axis.
                series[name].append((entry.at, value))
    return {"sampled": sampled, "charts": [_chart(name, now, series[name]) for name, now in latest.items()]}


def _read_withdrawals(task: Task) -> list[Entry]:
    entries = events.read(events.of(task).filter(kind="lifecycle", type="task.withdrawn"))
    return [entry for entry in entries if "metrics" in entry.set]


def _is_withdrawn(withdrawals: list[Entry], name: str, seq: int) -> bool:
    """Only the next withdrawal counts: what that one keeps, every later one keeps too."""
    index = bisect(withdrawals, seq, key=lambda entry: entry.seq)
    if index == len(withdrawals):
        return False
    data = withdrawals[index].data
    return bool(seq > data["metrics_after"].get(name, data["after"]))


def _values(entry: Entry, sampled: bool) -> dict[str, Any]:
    """A sample has the latest of every metric, so that a rarely reported one is not passed over."""
    return {} if entry.at is None else dict(entry.set["metrics"] if sampled else entry.data)


def _spread(task: Task, first: int, last: int) -> list[int]:
    """The seqs of metric events at even steps, each found by one look in the index."""
    db, table = sql.connection(), Event._meta.db_table
    steps = " UNION ALL ".join(
        f"SELECT {first + (last - first) * i // _POINTS} AS n" for i in range(_POINTS + 1)
    )
    look = f"SELECT seq FROM {table} WHERE task_id = %s AND kind = 'metric' AND seq >= n ORDER BY seq LIMIT 1"
    return [
        seq for (seq,) in sql.fetch(db, (f"SELECT ({look}) FROM ({steps}) steps", [sql.to_db(db, task.id)]))
    ]


def _chart(name: str, latest: Any, points: list[Any]) -> dict[str, Any]:
    chart = {"name": name, "latest": latest if isinstance(latest, str) else words.number(latest)}
    if not points:
        return chart
    times, values = zip(*points, strict=True)
    low, high, start = min(values), max(values), min(times)
    # Reports that were made within a few milliseconds are spread out in their order.
    places = times if max(times) - start >= 0.01 * len(times) else range(len(times))
    left, length, height = min(places), max(places) - min(places), high / 2 - low / 2
    xs = [(place - left) / length * _WIDTH for place in places] if length else [0, _WIDTH]
    ys = [(high / 2 - value / 2) / height * _HEIGHT if height else _HEIGHT / 2 for value in values]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys if length else ys * 2, strict=True))
    return chart | {"line": line, "low": words.number(low), "high": words.number(high)}
