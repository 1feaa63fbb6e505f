"""One run: start, inject, heal, settle, sweep, stop, check."""

import pickle
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psycopg

from tests.chaos import checker, health, history
from tests.chaos.cluster import Cluster
from tests.chaos.faults import Faults
from tests.chaos.scenarios import LEASE, SHIPPED, kind_of


@dataclass
class Result:
    anomalies: list
    faults: Counter
    delivered: Counter  # Events, by kind of viewer.
    figures: Counter
    evidence: Path | None
    seconds: dict  # How long each phase took.

    @property
    def counts(self):
        return checker.tally(self.anomalies)

    def counts_for(self, kind):
        return checker.tally(each for each in self.anomalies if kind_of(each.viewer or "") == kind)

    def describe(self):
        examples = {anomaly.kind: anomaly for anomaly in reversed(self.anomalies)}
        lines = [f"{count} {kind}, such as {examples[kind]!s:.900}" for kind, count in self.counts.items()]
        return "\n".join([*lines, f"The history and the logs are in {self.evidence}"])


class Audience:
    """Tells the viewers of each new task. It reads by plain SQL, so it settles nothing."""

    def __init__(self, cluster):
        self.cluster, self.told, self.unfinished = cluster, set(), 0

    def refresh(self):
        with suppress(psycopg.OperationalError), self.cluster.database.connect() as connection:
            query = "SELECT id::text, ended_at IS NULL FROM taskevents_task WHERE parent_id IS NULL"
            tasks = dict(connection.execute(query).fetchall())
            for task in tasks.keys() - self.told:
                self.cluster.viewers.order("watch", task=task)
            self.told, self.unfinished = set(tasks), sum(tasks.values())

    def waiting(self, kinds=None):
        return any(not kinds or kind_of(viewer) in kinds for viewer in self.cluster.viewers.order("waiting"))

    def follow(self, seconds, until=lambda: False):
        deadline = time.monotonic() + seconds
        while True:
            self.refresh()
            if until() or time.monotonic() > deadline:
                return
            time.sleep(0.25)


def is_quiescent(cluster):
    """Whether no task is queued or running, and none has a timer, as a pending `on_end` or cascade does."""
    query = "SELECT FROM taskevents_task WHERE status IN ('pending', 'running') OR due_at IS NOT NULL"
    with cluster.database.connect() as connection:
        return not connection.execute(query).rowcount


def run(scenario, seed, *, keep_evidence=True):
    moments = [time.monotonic()]
    with Cluster(scenario, seed) as cluster:
        cluster.start()
        moments.append(time.monotonic())
        faults, audience = Faults(cluster), Audience(cluster)
        with faults.injected():
            audience.follow(scenario.seconds)
            (cluster.directory / "healed").touch()
            moments.append(time.monotonic())
        audience.follow(120, until=lambda: not cluster.outsiders.process.running)
        audience.follow(scenario.settle_timeout, until=lambda: cluster.supervise() or not audience.unfinished)
        audience.follow(
            scenario.settle_timeout, until=lambda: not audience.waiting(SHIPPED if scenario.peers else None)
        )
        audience.follow(scenario.peer_timeout, until=lambda: not audience.waiting())
        cluster.viewers.order("save")  # Before the sweep, which viewers must not depend on.
        cluster.start_sweep()
        audience.follow(scenario.settle_timeout, until=lambda: cluster.supervise() or is_quiescent(cluster))
        moments.append(time.monotonic())

        cluster.supervise()
        exited = [name for name, server in cluster.servers.items() if server.process.returncode]
        shutdown_at = time.time()
        for name in (*cluster.workers, *cluster.webs, "outsiders", "sweep"):
            cluster.servers[name].kill()
        cluster.record_fault("kill", shutdown_at)
        with cluster.database.connect() as connection:
            recorded = history.load(cluster.directory, connection, LEASE, cluster.database.log)
        recorded.notes["crash"] += [{"detail": f"{name} exited by itself."} for name in exited]
        anomalies = checker.check(recorded)
        evidence = _keep(cluster, faults, recorded) if anomalies and keep_evidence else None
    delivered = Counter()
    for recording in recorded.recordings:
        delivered[kind_of(recording.viewer)] += sum(what == "event" for what, _, _ in recording.seen)
    spans = (end - start for start, end in pairwise([*moments, time.monotonic()]))
    seconds = dict(zip(("start", "faults", "settle", "check"), spans, strict=True))
    figures = _figures(recorded) + Counter({"workers that crashed inside Celery": cluster.celery_crashes})
    return Result(anomalies, faults.landed, delivered, figures, evidence, seconds)


def _figures(recorded):
    statuses = ("deleted" if task.deleted_at else task.state["status"] for task in recorded.tasks.values())
    figures = Counter(f"tasks {status}" for status in statuses)
    figures["events stored"] = sum(len(task.log) for task in recorded.tasks.values())
    figures["guarded rows stored"] = len(recorded.rows)
    stored = (each for task in recorded.tasks.values() for each in task.log)
    figures["events stamped by a wrong clock"] = sum(
        abs(datetime.fromisoformat(each.event["at"]).timestamp() - each.committed_at) > 100 for each in stored
    )
    figures["watches"] = len(recorded.recordings)
    figures.update("reports" if write.report else f"writes {write.status}" for write in recorded.writes)
    seen = (what for recording in recorded.recordings for what, _, _ in recording.seen)
    figures["states and snapshots shown"] = sum(what != "event" for what in seen)
    figures.update(
        f"workers declared lost: {lost.cause or 'no cause'}" for lost in health.find_lost_attempts(recorded)
    )
    errors = (task.state["error"] for task in recorded.tasks.values())
    figures.update(f"tasks failed: `{error['code']}`" for error in errors if error)
    figures["`once` results"] = len(recorded.notes["once_result"])
    figures["`on_end` calls"] = len(recorded.notes["on_end"])
    figures["signals"] = len(recorded.notes["task_started"]) + len(recorded.notes["task_ended"])
    figures["tasks returned for a key"] = sum(not note["is_new"] for note in recorded.notes["enqueue"])
    return figures


def _keep(cluster, faults, recorded):
    kept = Path(tempfile.mkdtemp(prefix=f"taskevents-anomalies-{cluster.seed}-"))
    shutil.copy(cluster.directory / "journal", kept)
    (kept / "history.pickle").write_bytes(pickle.dumps(recorded))
    (kept / "faults.log").write_text("\n".join(sorted(faults.diary)))
    for name, server in cluster.servers.items():
        (kept / f"{name}.log").write_text(server.log)
    return kept
