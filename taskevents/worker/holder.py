"""An attempt's hold on its task: the fence, and the order of reports and facts."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar
from uuid import UUID

from django.db import InterfaceError, InternalError, OperationalError
from django.db.models import QuerySet

from taskevents.exceptions import Cancelled, Finished, NotFound, Superseded, Suspended, TaskError
from taskevents.log import incidents, leases, lifecycle, reports, shortcut, sql
from taskevents.log.append import Log, Row
from taskevents.log.heads import is_overdue
from taskevents.log.locking import HOLDER_TAG, evict, locked
from taskevents.log.settle import enforce_timers, settle
from taskevents.models import Task
from taskevents.worker.reporter import Reporter
from taskevents.worker.undoable import Undoable

T = TypeVar("T")

_SHORTCUT_REPORTS = 50  # Beyond this, round trips are the smaller cost, and a miss wastes too much.


def _standing_query(tasks: QuerySet[Task]) -> QuerySet[Any, Any]:
    columns = "holder", "writes", "status", "cancel_requested", "holder__cancel_request"
    return tasks.values_list("id", is_overdue(), *columns)


def standings(task_ids: Iterable[UUID]) -> dict[UUID, list[Any]]:
    """For each task: whether it is overdue, and then what `_judge` takes."""
    rows = sql.select_among(sql.connection(), _standing_query, task_ids)
    return {sql.from_db(task_id): columns for task_id, *columns in rows}


def _tag_query(task_id: UUID, holder: int) -> QuerySet[Any, Any]:
    return Task.objects.filter(pk=task_id, holder=holder).values_list(HOLDER_TAG)


class Holder(Reporter):
    def __init__(self, log: Log) -> None:
        super().__init__(log.row.attempt, log.state["metrics"])
        assert log.row.holder_id
        self.id = log.id
        self._holder = log.row.holder_id
        self._lease = log.row.lease
        self._head = log.row.head
        self._row = log.row  # As this run last committed it.
        self._renewed = time.monotonic()
        self._clock_offset = log.now - self._renewed  # Good enough to date an ending; it judges no timer.
        self._committed_writes = 0
        self._tagged_on: Any = None  # The driver's connection, until the caller's transaction commits.
        self._ended = Undoable(False)  # By this run's own call.
        self._ending = False  # While it tries to, so that its own ending is not taken for another's.
        self._closed = False
        self._stop: TaskError | None = None  # Why the run must stop, once that is known.
        self._raised: TaskError | None = None  # The same, once the job has been told.
        self._on_stop: Callable[[], object] | None = None
        self._writable = False  # Whether the background writer could write when it last tried.
        self._written = threading.Event()
        self._hurry: Callable[[], object] = lambda: None

    def check(self) -> None:
        """Raise if the run must stop, going by the database as it is now."""
        self._check_halt()
        committed, row = self._committed_writes, standings([self.id]).get(self.id)
        if row and row[0]:
            settle(self.id)
            row = standings([self.id]).get(self.id)
        if stop := self._judge(committed, *row[1:]) if row else self._build_deleted_stop():
            self._refuse(stop)

    def _tag_transaction(self, db: sql.Connection) -> None:
        if db.vendor == "postgresql":
            self._evict_stranded(db)
            sql.select(db, _tag_query, self.id, self._holder)

    def _evict_stranded(self, db: sql.Connection) -> None:
        """If only our end of a connection broke, its transaction lives on, with its locks."""
        if self._tagged_on and self._tagged_on.closed:
            evict(db, self._holder)
            self._tagged_on = None
        if db.vendor == "postgresql" and db.in_atomic_block:
            self._tagged_on = db.connection
            db.on_commit(lambda: setattr(self, "_tagged_on", None))

    def _judge(
        self,
        committed: int,
        holder: int | None,
        writes: int,
        status: str,
        cancel: bool,
        left_cancel: Any = None,
    ) -> TaskError | None:
        if holder != self._holder:
            return Superseded(f"Attempt {self.attempt} no longer holds task {self.id}.")
        if writes < committed:
            return Superseded(f"The database has lost writes that attempt {self.attempt} of {self.id} made.")
        if status in ("completed", "failed"):  # Only the holder completes a task; a deadline can fail it.
            kind = Finished if status == "completed" else Superseded
            return kind(f"Task {self.id} has already ended: it is {status}.")
        return Cancelled(f"Task {self.id} was cancelled.") if cancel or left_cancel else None

    def _build_deleted_stop(self) -> Superseded:
        return Superseded(f"Task {self.id} was deleted.")

    def _judge_locked(self, log: Log) -> TaskError | None:
        row = log.row
        return self._judge(
            self._committed_writes, row.holder_id, row.writes, row.status, row.cancel_requested
        )

    def _notice(self, stop: TaskError | None) -> None:
        """Any thread may learn first that the run must stop."""
        if stop is None or self._ending or self._ended.get() or not isinstance(self._stop, Cancelled | None):
            return
        first, self._stop, self._halted = self._stop is None, stop, True
        if first and self._on_stop:
            self._on_stop()

    def _refuse(self, stop: TaskError) -> NoReturn:
        if isinstance(stop, Superseded | Finished):
            incidents.note(self.id, "refused", self._head, f"Attempt {self.attempt}: {stop}")
        if not self._ended.get():
            self._raised = stop
            self._notice(stop)
        self._raise_stop(stop)

    def _check_halt(self, *, logging: bool = False) -> None:
        stop = self._stop or self._raised
        if stop and not (logging and isinstance(stop, Cancelled | Suspended) and not self._closed):
            self._refuse(stop)
        if self._closed or self._ended.get():
            raise Finished(f"Attempt {self.attempt} of task {self.id} is over.")

    def _fact(
        self,
        write: Callable[[Log], T],
        *,
        repeats: Callable[[Log], T | None] | None = None,
        despite: tuple[type[TaskError], ...] = (),
        last: bool = False,
    ) -> T:
        """Lock, check the fence, write the reports that came first, and then `write`.

        `last` says that the caller's transaction commits next, so it may renew the lease as our own would.
        """
        db = sql.connection()
        brief = last or not db.in_atomic_block
        self._evict_stranded(db)
        stop: TaskError | None
        try:
            with locked(self.id, holder=self._holder) as log:
                stop = self._drain(log)
                if not isinstance(stop, Superseded) and repeats and (first := repeats(log)):
                    return first
                if stop is None or (isinstance(stop, despite) and not log.ended):
                    stop = next(
                        (s for s in (self._stop, self._raised) if s and not isinstance(s, despite)), None
                    )
                if stop is None:
                    log.row.writes += 1
                    if brief and time.monotonic() - self._renewed > self._lease / 2:
                        leases.renew([self._holder], self._lease)  # The writer is being kept out.
                        self._renewed = time.monotonic()
                    return write(log)
        except Superseded as error:
            stop = error
        except NotFound:
            stop = self._build_deleted_stop()
        self._refuse(stop)

    def _drain(self, log: Log, *, timers: bool = True) -> TaskError | None:
        """Write the buffer under the lock, and say why the run must stop, if it must."""
        row = log.row
        if isinstance(stop := self._judge_locked(log), Superseded):
            return stop
        if self._buffer and not log.ended:
            reports.write(log, self._buffer.after(row.reported))
            row.writes += 1  # A restore that loses only reports must fence this run too.
        if timers:
            enforce_timers(log)

        log.db.on_commit(lambda: self._committed(row))
        return self._judge_locked(log)

    def _committed(self, row: Row) -> None:
        self._row = row
        self._committed_writes = max(self._committed_writes, row.writes)
        self._head = max(self._head, row.head)
        self._buffer.trim(row.reported)

    def _shortcut(self, write: Callable[[Log], T], key: str | None = None) -> T | None:
        """Do as `_fact` would, from the row as this run last left it. None means that nothing was written.

        `write` may change nothing but the log.
        """
        db = sql.connection()
        if self._halted or len(self._buffer) > _SHORTCUT_REPORTS or not shortcut.is_possible(db):
            return None
        log = Log(db, self.id, Row(**vars(self._row)), time.monotonic() + self._clock_offset)
        if self._judge_locked(log):
            return None
        if self._buffer:
            reports.write(log, self._buffer.after(log.row.reported))
        log.row.writes += 1
        written = write(log)
        if not shortcut.save_if_unchanged(log, key):
            return None
        self._committed(log.row)
        return written

    def _complete(self, result: Any, statements: list[sql.Statement]) -> None:
        def write(log: Log) -> Log:
            log.statements += statements
            lifecycle.complete(log, result)
            return log

        def note_ending(log: Log) -> None:
            self._ended.set(log.db, True)
            self._halted = True

        def was_stored(log: Log) -> bool:
            """By an earlier try, whose commit was not answered."""
            stored = log.row.status == "completed" and not self._ended.get() and log.state["result"] == result
            if stored:
                note_ending(log)
            return stored

        self._ending = True
        try:
            if log := self._shortcut(write):
                return note_ending(log)
        finally:
            self._ending = False
        despite = () if self._raised else (Cancelled,)
        self._fact(lambda log: note_ending(write(log)), repeats=was_stored, despite=despite)

    def _patiently(self, record: Callable[[], None]) -> None:
        """Finished work is worth waiting out a database restart for, and a task ends only once."""
        db, give_up = sql.connection(), 0.0
        while True:
            try:
                return record()
            except OperationalError, InterfaceError, InternalError:  # The last is PostgreSQL's idle limit.
                give_up = give_up or time.monotonic() + self._lease
                if db.in_atomic_block or time.monotonic() > give_up:
                    raise
                db.close()
                time.sleep(0.25)

    def _wait_for_room(self) -> None:
        if self._writable and not asyncio._get_running_loop():
            while self._buffer.full and self._writable and not self._closed:
                self._written.clear()
                self._hurry()
                self._written.wait(0.1)
