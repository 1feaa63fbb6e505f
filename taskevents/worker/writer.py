"""The process's one background writer: it renews leases, writes reports and listens for a cancel."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.db import connections
from django.dispatch import receiver

from taskevents.aside import logged, logger, return_pooled_connections
from taskevents.exceptions import Cancelled, Superseded, TaskError
from taskevents.log import incidents, leases, sql
from taskevents.log.append import Log
from taskevents.log.locking import Locked, locked_together
from taskevents.log.settle import settle_hurriedly
from taskevents.signals import log_changed
from taskevents.worker.holder import Holder, standings

_TICK = 0.04
_POLL = 0.25
_LINGER = 1.0
_REPORTS_PER_COMMIT = 1000


class _Writer:
    def __init__(self) -> None:
        self.runs: dict[int, Holder] = {}
        self.unwatched: dict[int, Holder] = {}  # Their claims have not committed.
        self.lock = threading.Lock()
        self.wake = threading.Event()
        self.running = False
        self.failing = False
        self.polled = 0.0

    def watch(self, run: Holder) -> None:
        with self.lock:
            if run._closed:
                return
            self.runs[run._holder] = self.unwatched.pop(run._holder)
            run._writable, run._hurry = True, self.wake.set
            if self.running:
                return
            self.running = True
        threading.Thread(target=self._run, name="taskevents-writer", daemon=True).start()

    def _run(self) -> None:
        busy = self.polled = time.monotonic()
        while True:
            self.wake.wait(_TICK)
            self.wake.clear()
            if self._tick():
                busy = time.monotonic()
            with self.lock:
                if not self.runs and time.monotonic() - busy > _LINGER:
                    self.running = False
                    break
        connections.close_all()

    def _tick(self) -> bool:
        with self.lock:
            runs = [run for run in self.runs.values() if isinstance(run._stop, Cancelled | None)]
        try:
            for batch in _batches(runs):
                self._renew(runs)
                self._write(batch)
            self._renew(runs)
            if runs and time.monotonic() - self.polled > _POLL:
                self._poll(runs)
            self.failing = False
        except Exception:
            if not self.failing:
                logger.exception("The background writer failed, and will keep trying.")
            self.failing = True
            with logged("closing a broken connection"):
                connections.close_all()
            time.sleep(_POLL)
        return_pooled_connections()
        return bool(runs)

    def _renew(self, runs: list[Holder]) -> None:
        now, due = time.monotonic(), defaultdict(list)
        for run in runs:
            if now - run._renewed > run._lease / 3:
                due[run._lease].append(run)
        for lease, renewing in due.items():
            if leases.try_to_renew([run._holder for run in renewing], lease):
                for run in renewing:
                    run._renewed = now

    def _write(self, runs: list[Holder]) -> None:
        try:
            written = _write_reports(runs)
        except Locked:
            written = {}
        for run in runs:
            stop, run._writable = written.get(run, (None, False))
            run._notice(stop)
            run._written.set()

    def _poll(self, runs: list[Holder]) -> None:
        self.polled = time.monotonic()
        committed = [run._committed_writes for run in runs]  # Before the query, which must not look older.
        rows = standings({run.id for run in runs})
        for run, writes in zip(runs, committed, strict=True):
            row = rows.get(run.id)
            if row and row[0]:
                settle_hurriedly(run.id)
            run._notice(run._judge(writes, *row[1:]) if row else run._build_deleted_stop())
        incidents.flush()


def _batches(runs: list[Holder]) -> Iterator[list[Holder]]:
    """Runs with few reports share a commit."""
    batch: list[Holder] = []
    reports = 0
    for run in runs:
        if waiting := len(run._buffer):
            if batch and reports + waiting > _REPORTS_PER_COMMIT:
                yield batch
                batch, reports = [], 0
            batch.append(run)
            reports += waiting
    if batch:
        yield batch


def _write_reports(runs: list[Holder]) -> dict[Holder, tuple[TaskError | None, bool]]:
    """For each run whose task was free: why it must stop, and whether more can be written."""
    if len(runs) == 1 and runs[0]._shortcut(lambda log: True):
        return {runs[0]: (None, True)}
    written = {}
    with locked_together({run.id for run in runs}) as logs:
        for run in runs:
            if log := logs.get(run.id):
                stop = run._drain(log, timers=False)
                written[run] = stop, not log.ended and not isinstance(stop, Superseded)
    return written


_writer = _Writer()


def adopt(run: Holder) -> None:
    """Look after a run from the moment its claim commits. No other thread can see an in-memory database."""
    db: Any = sql.connection()
    with _writer.lock:
        _writer.unwatched[run._holder] = run
    if not (db.vendor == "sqlite" and db.is_in_memory_db()):
        db.on_commit(lambda: _writer.watch(run))


def dismiss(run: Holder) -> None:
    with _writer.lock:
        run._closed = run._halted = True
        _writer.runs.pop(run._holder, None)
        _writer.unwatched.pop(run._holder, None)


@receiver(log_changed)
def _tell_local_run(log: Log, **_: Any) -> None:
    """A run in this process need not wait for the next poll, and one inside a TestCase gets none."""
    holder = log.before["holder_id"]
    if run := _writer.unwatched.get(holder):
        run._notice(run._judge_locked(log))
    elif watched := _writer.runs.get(holder):
        stop = watched._judge_locked(log)
        log.after_commit(lambda: watched._notice(stop))


def _forget_parent() -> None:
    global _writer
    _writer = _Writer()


os.register_at_fork(after_in_child=_forget_parent)
