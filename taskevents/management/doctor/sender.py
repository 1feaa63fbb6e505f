"""A separate process that emits events, as a worker does. It imports this module before Django is set up."""

from __future__ import annotations

import multiprocessing
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from uuid import UUID

import django

import taskevents

_START_PATIENCE = 60


class Sender:
    def __init__(self, task_id: UUID) -> None:
        context = multiprocessing.get_context("spawn")  # A fork would share this process's connections.
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, task_id), daemon=True)
        self._process.start()
        theirs.close()

    def emit(self) -> tuple[int, float]:
        """The new event's seq, and the time at which it was asked for."""
        started = time.perf_counter()
        try:
            self._pipe.send(None)
            answer = self._pipe.recv() if self._pipe.poll(_START_PATIENCE) else "it did not answer"
        except EOFError, OSError:
            answer = "it exited"
        if isinstance(answer, str):
            raise ChildProcessError(f"A second process could not write an event: {answer}")
        return answer, started

    def close(self) -> None:
        self._pipe.close()
        self._process.join(2)
        self._process.kill()


def _serve(pipe: Connection, task_id: UUID) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The doctor closes the pipe.
    django.setup()
    with suppress(EOFError, OSError):
        while True:
            pipe.recv()
            try:
                answer: int | str = taskevents.emit(task_id, "doctor.probe").seq
            except Exception as error:
                answer = repr(error)
            pipe.send(answer)
