"""The `with` and `async with` block of a claim, whether its worker has the database or only HTTP."""

from __future__ import annotations

import os
import socket
from types import TracebackType
from typing import cast

from asgiref.sync import sync_to_async

from taskevents.exceptions import Cancelled, Stop, TaskError, leaves
from taskevents.worker.reporter import Reporter, current_run


def worker_name() -> str:
    return f"{socket.gethostname()[:180]}:{os.getpid()}"


def is_own_stop(run: Reporter, error: BaseException) -> bool:
    return isinstance(error, Stop) and error.belongs_to(run)


def split_errors(
    run: Reporter, error: BaseException | None, raised: BaseException | None
) -> tuple[list[BaseException], bool]:
    """The errors other than the run's own stops, and whether the run was told of a cancel."""
    stops = [raised, *(leaf for leaf in leaves(error) if is_own_stop(run, leaf))]
    errors = [leaf for leaf in leaves(error) if not is_own_stop(run, leaf)]
    return errors, any(isinstance(stop, Cancelled) for stop in stops)


def is_shutdown(errors: list[BaseException]) -> bool:
    """Whether the process or the asyncio task is being ended."""
    return not all(isinstance(error, Exception | TaskError) for error in errors)


class Block[R: Reporter]:
    def _open(self) -> R:
        raise NotImplementedError

    def _open_for_async(self) -> R:
        return self._open()

    def _close(self, error: BaseException | None, *, failed: bool) -> None:
        """Record how the block was left. `failed` means that an error goes on to the caller."""
        raise NotImplementedError

    def _exit(self, error: BaseException | None) -> bool:
        """Suppress this run's stops, and no other error."""

        def must_propagate(leaf: BaseException) -> bool:
            return not isinstance(leaf, BaseExceptionGroup) and not is_own_stop(self._run, leaf)

        failed = any(map(must_propagate, leaves(error)))
        self._close(error, failed=failed)
        if failed and isinstance(error, BaseExceptionGroup) and not all(map(must_propagate, leaves(error))):
            # A group that holds a stop is no `Exception`, and would end the queue's worker process.
            raise cast("BaseException", error.subgroup(must_propagate)) from None
        return not failed

    def __enter__(self) -> R:
        return self._make_current(self._open())

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        current_run.set(self._outer_run)
        return self._exit(error)

    async def __aenter__(self) -> R:
        return self._make_current(await sync_to_async(self._open_for_async)())

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        current_run.set(self._outer_run)
        return await sync_to_async(self._exit)(error)

    def _make_current(self, run: R) -> R:
        self._run, self._outer_run = run, current_run.get()
        current_run.set(run)
        return run
