"""Prometheus metrics. They are read from the database at each scrape, so one process speaks for all."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Count, Min
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from taskevents import payloads
from taskevents.clock import as_datetime
from taskevents.log import health, sql
from taskevents.models import ACTIVE, Task, database

_GAUGES = {
    "tasks": ("Unfinished tasks.", ["name", "status"]),
    "oldest_queued_seconds": ("The age of the oldest task that has had no attempt.", ["name"]),
    "attention_tasks": ("Tasks that need attention.", ["reason"]),
    "recently_ended_tasks": ("Tasks that ended within the window.", ["name", "status"]),
    "recent_queue_wait_seconds": ("Their time from creation to the first attempt.", ["name", "statistic"]),
    "recent_run_seconds": ("Their time from the first attempt to the ending.", ["name", "statistic"]),
}


class TaskCollector(Collector):
    def __init__(self, window: float | timedelta = 300) -> None:
        self.window = payloads.seconds(window, "window")

    def describe(self) -> Iterator[GaugeMetricFamily]:
        """Without this, registering the collector would query the database."""
        yield from self._gauges().values()

    def _gauges(self) -> dict[str, GaugeMetricFamily]:
        return {
            name: GaugeMetricFamily(f"taskevents_{name}", description, labels=labels)
            for name, (description, labels) in _GAUGES.items()
        }

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges, db = self._gauges(), sql.connection()
        try:
            self._fill(gauges)
        finally:
            if not db.in_atomic_block:  # prometheus-client's own server has no request cycle to do this.
                db.close()
        yield from gauges.values()

    def _fill(self, gauges: dict[str, GaugeMetricFamily]) -> None:
        health.settle_some()
        tasks, now = Task.objects.using(database()), health.now()
        for status in ACTIVE:
            for name, count in (
                tasks.filter(health.with_status(status)).values_list("name").annotate(Count("pk"))
            ):
                gauges["tasks"].add_metric([name, status], count)
        untried = tasks.filter(status="pending", attempt=0)
        for name, oldest in untried.values_list("name").annotate(Min("created_at")):
            gauges["oldest_queued_seconds"].add_metric([name], max(now - oldest.timestamp(), 0))
        for reason, condition in health.CONCERNS.items():
            gauges["attention_tasks"].add_metric([reason], tasks.filter(condition()).count())
        for row in health.outcomes(tasks.filter(ended_at__gte=as_datetime(now - self.window)), "name"):
            name, completed = row["name"], row["total"] - row["failed"] - row["cancelled"]
            ended = {"completed": completed, "failed": row["failed"], "cancelled": row["cancelled"]}
            for status, count in ended.items():
                gauges["recently_ended_tasks"].add_metric([name, status], count)
            for gauge, span in (("recent_queue_wait_seconds", "wait"), ("recent_run_seconds", "run")):
                if row["started"]:
                    gauges[gauge].add_metric([name, "mean"], row[span].total_seconds() / row["started"])
                    gauges[gauge].add_metric([name, "max"], row[f"longest_{span}"].total_seconds())
