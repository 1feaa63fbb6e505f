"""A worker's handle on an attempt, over HTTP."""

from __future__ import annotations

import asyncio
import copy
import threading
import time
from contextlib import suppress
from typing import Any

from taskevents import payloads
from taskevents.exceptions import Cancelled, Finished, NotFound, Superseded, TaskError
from taskevents.remote.link import Link, Unreachable
from taskevents.remote.outbox import Call, Outbox
from taskevents.twins import twin
from taskevents.worker.reporter import Reporter
from taskevents.worker.wire import plain_json

_TICK = 0.1
_POLL = 1.0


class RemoteRun(Reporter):
    """Reports return at once and go out in the background. Facts return when the site has them."""

    def __init__(self, link: Link, claimed: dict[str, Any]) -> None:
        super().__init__(claimed["attempt"])
        self.id = link.task_id
        self.name: str = claimed["name"]
        self._link = link
        self._saved: dict[str, Any] = claimed["saved"]
        self._outbox = Outbox()
        self._taken = 0  # Reports moved from the buffer to the outbox.
        self._sending = threading.Lock()  # One request at a time, and the outbox is its holder's.
        self._heard = time.monotonic()
        self._stop: TaskError | None = None  # Why the run must stop, once that is known.
        self._raised: TaskError | None = None  # The same, once the job has been told.
        self._dismissed = False  # The site accepts nothing more from this run.
        self._over = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, name="taskevents-remote", daemon=True)
        self._sender.start()

    @property
    def saved(self) -> dict[str, Any]:
        """Everything that `checkpoint` has stored, in this attempt and earlier ones."""
        return copy.deepcopy(self._saved)

    def emit(self, type: str, data: Any = None, *, id: Any = None) -> None:
        """Append a custom event. One whose `id` was used before is dropped."""
        type, id = payloads.name(type, "type"), None if id is None else payloads.name(id, "id")
        self._fact(call="emit", type=type, data=payloads.clean(data, "data"), id=id)

    def update(self, /, **values: Any) -> None:
        """Merge into `state.data`, which viewers see."""
        self._fact(call="update", values=payloads.clean(values, "data"))

    def checkpoint(self, /, **values: Any) -> None:
        """Merge plain JSON into `saved`, and keep the output so far if this attempt fails."""
        values = plain_json(values, "checkpoint")
        self._fact(call="checkpoint", values=values)
        self._saved |= values

    def flush(self) -> None:
        """Send the buffered reports now, and raise if the run must stop."""
        self._check_halt()
        self._link.patiently(lambda: self._send(renew=True))
        self._check_halt()

    def complete(self, result: Any = None) -> None:
        """End the task. This wins over a cancel that has not been raised yet."""
        cleaned = payloads.clean(result, "result")
        if self._raised or self._over.is_set() or not self._finish("completed", result=cleaned):
            self._check_halt()

    def _check_halt(self, *, logging: bool = False) -> None:
        if self._stop and not (logging and not self._dismissed and not self._over.is_set()):
            self._raised = self._stop
            self._raise_stop(self._stop)
        if self._over.is_set():
            raise Finished(f"Attempt {self.attempt} of task {self.id} is over.")

    def _wait_for_room(self) -> None:
        if not self._link.failing and not asyncio._get_running_loop():
            with suppress(Unreachable):
                self._send()

    def _fact(self, **fields: Any) -> None:
        self._check_halt()
        with self._sending:
            self._collect()
            self._outbox.calls.append(call := Call(fields))
        self._link.patiently(self._send)
        if call.refusal:
            raise call.refusal
        if not call.accepted:
            self._check_halt()

    def _finish(self, outcome: str, **details: Any) -> bool:
        """Whether the site took it."""

        def attempt() -> bool:
            self._send()
            with self._sending:
                after = self._outbox.accepted
                if taken := self._post("finish", after=after, outcome=outcome, **details):
                    self._stop, self._halted, self._dismissed = self._raised, True, True
                    self._over.set()
                return taken

        return self._link.patiently(attempt)

    def _close(self) -> None:
        self._halted = True
        self._over.set()
        self._sender.join()

    def _keep_sending(self) -> None:
        failures = 0
        while not self._over.wait(self._link.pause(failures) if failures else _TICK) and not self._dismissed:
            try:
                self._send(renew=time.monotonic() - self._heard > min(self._link.lease / 3, _POLL))
                failures = 0
            except Unreachable:
                failures += 1

    def _collect(self) -> None:
        reports = self._buffer.after(self._taken)
        self._outbox.add_reports(reports)
        self._taken += len(reports)
        self._buffer.trim(self._taken)

    def _send(self, *, renew: bool = False) -> None:
        with self._sending:
            self._collect()
            outbox = self._outbox
            if renew and not outbox.calls:
                self._post("renew")
            while outbox.calls and not self._dismissed:
                batch = outbox.batch()
                if self._post("report", after=outbox.accepted, calls=batch):
                    outbox.accept(len(batch))

    def _post(self, action: str, **body: Any) -> bool:
        """False if the site refused, in which case the call is replaced or the run is stopped."""
        if self._dismissed:
            return False
        try:
            standing = self._link.post(action, **body)
        except Unreachable:
            raise
        except TaskError as refusal:
            index = getattr(refusal, "index", None)
            if index is not None and not self._outbox.calls[index].refusal:
                self._outbox.refuse(index, refusal)
            else:
                self._dismissed = True
                self._notice(self._convert_to_stop(refusal))
            return False
        self._heard = time.monotonic()
        if standing["cancel_requested"] and not self._stop:
            self._notice(self._cancelled())
        return True

    def _convert_to_stop(self, refusal: TaskError) -> TaskError:
        if getattr(refusal, "ended", "") == "cancelled":
            return self._cancelled()
        return Superseded(str(refusal)) if isinstance(refusal, Finished | NotFound) else refusal

    def _cancelled(self) -> Cancelled:
        return Cancelled(f"Task {self.id} was cancelled.")

    def _notice(self, stop: TaskError) -> None:
        self._stop, self._halted = stop, True

    aemit = twin(emit)
    aupdate = twin(update)
    acheckpoint = twin(checkpoint)
    aflush = twin(flush)
    acomplete = twin(complete)
