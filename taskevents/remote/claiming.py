from __future__ import annotations

import traceback
from datetime import timedelta
from typing import Any

from taskevents import payloads
from taskevents.exceptions import Failure, Retry
from taskevents.remote.link import Link, Unreachable
from taskevents.remote.run import RemoteRun
from taskevents.worker.block import Block, is_shutdown, split_errors, worker_name

_SHUTDOWN_PATIENCE = 2


class RemoteClaim(Block[RemoteRun]):
    """Holds a task for a `with` or `async with` block, and tells the site how the block was left."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def _open(self) -> RemoteRun:
        link = self._link
        return RemoteRun(link, link.patiently(lambda: link.post("claim", worker=worker_name())))

    def _close(self, error: BaseException | None, *, failed: bool) -> None:
        run = self._run
        if isinstance(error, Unreachable | KeyboardInterrupt | SystemExit):
            self._link.patience = min(self._link.patience, _SHUTDOWN_PATIENCE)
        outcome, details = _outcome(run, error)
        try:
            run._finish(outcome, **details)
        except Unreachable:
            if not failed:  # Otherwise the job's own error is the one to raise.
                raise
        finally:
            run._close()
        if not error and isinstance(run._stop, Exception):
            raise run._stop  # The token has expired, say: nobody must think that the work was recorded.


def _outcome(run: RemoteRun, error: BaseException | None) -> tuple[str, dict[str, Any]]:
    errors, cancelled = split_errors(run, error, run._raised)
    details = {}
    if errors:
        details["diagnostics"] = payloads.storable("".join(traceback.format_exception(error)))
    if cancelled:
        return "cancelled", details
    if error is None:
        return "completed", details
    if failure := next((leaf for leaf in errors if isinstance(leaf, Failure)), None):
        return "failed", details | {"message": str(failure)[: payloads.MAX_TEXT]}
    if errors and len(delays := [leaf.after for leaf in errors if isinstance(leaf, Retry)]) == len(errors):
        return "retry", details | {"retry_after": max(delays)}
    return "lost" if is_shutdown(errors) else "error", details


def claim(url: str, token: str, *, patience: float | timedelta = 300) -> RemoteClaim:
    """Start an attempt on the task at `url`. A call that needs the site waits `patience` seconds for it."""
    return RemoteClaim(Link(url, token, payloads.seconds(patience, "patience", zero=True)))
