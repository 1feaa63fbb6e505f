from __future__ import annotations

import time
from contextlib import suppress
from typing import Any, cast

from taskevents import payloads
from taskevents.aside import logged
from taskevents.exceptions import Busy, Finished, NotFound, Superseded
from taskevents.log import attempts, incidents, sql
from taskevents.log.locking import locked
from taskevents.worker import celery_flow, outcomes, writer
from taskevents.worker.block import Block, worker_name
from taskevents.worker.run import Run

_HANDOVER_PATIENCE = 5


class Claim(Block[Run]):
    """Holds a task for a `with` or `async with` block, and records how the block was left."""

    def __init__(self, task: Any, *, as_job: bool = False) -> None:
        self.task_id = payloads.task_id(task)
        self.as_job = as_job
        self.backoff: outcomes.Backoff | None = None

    def _open_for_async(self) -> Run:
        run = self._open()
        with suppress(Superseded):  # The run's first call raises it again, inside the block.
            _ = run.task  # Reading it later would block the event loop.
        return run

    def _open(self) -> Run:
        give_up = time.monotonic() + (_HANDOVER_PATIENCE if celery_flow.is_redelivery() else 0)
        while True:
            try:
                log = attempts.begin(self.task_id, worker_name(), keep_backoff=self.as_job)
                break
            except Busy:
                if time.monotonic() >= give_up:
                    raise
                time.sleep(0.05)
        self._run = Run(log, suspends=self.as_job)
        self._db = cast("Any", log.db)
        if self._db.vendor == "sqlite":
            # A deferred transaction that has read fails at once if our writer commits before it writes.
            self._usual_mode = self._db.transaction_mode
            self._db.transaction_mode = "EXCLUSIVE" if self._usual_mode == "EXCLUSIVE" else "IMMEDIATE"
        if self._db.in_atomic_block:
            _ = self._run.task  # Async code would read it on another connection, which may not see it.
        writer.adopt(self._run)
        return self._run

    def _close(self, error: BaseException | None, *, failed: bool) -> None:
        run = self._run
        try:
            if not failed:
                run._patiently(lambda: self._record(error))
            elif not sql.connection().needs_rollback:
                with logged("recording a failure"):  # The job's own error is the one to raise.
                    run._patiently(lambda: self._record(error))
        finally:
            writer.dismiss(run)
            if self._db.vendor == "sqlite":
                self._db.transaction_mode = self._usual_mode
        incidents.flush_on_commit()
        if error and not failed and not self.as_job and isinstance(self._outer_run, Run):
            # This stop may be the enclosing task's cancel, passed on to its child. That run must not go on.
            with suppress(Finished):
                self._outer_run.check()

    def _record(self, error: BaseException | None) -> None:
        run = self._run
        if run._ended.get():
            return
        run._evict_stranded(sql.connection())
        try:
            with locked(run.id, holder=run._holder) as log:
                if not isinstance(run._drain(log), Superseded) and not log.ended:
                    run._on_stop = None
                    return outcomes.record(log, run, error, self.backoff)
        except NotFound:
            return
        except Superseded:
            pass
        if not run._raised:
            incidents.note(run.id, "refused", run._head, f"Attempt {run.attempt} finished too late to count.")


def claim(task: Any) -> Claim:
    """Start an attempt: `with claim(task.id) as run:`. Raises `Busy`, `Finished` or `NotFound` on entry."""
    return Claim(task)
