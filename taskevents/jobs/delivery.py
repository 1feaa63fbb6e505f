"""What a queue's worker does with a task's id. Getting the same id again, at any time, is harmless."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any
from uuid import UUID

from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured

from taskevents import exact, publisher
from taskevents.aside import under_gevent
from taskevents.exceptions import Busy, Failure, Finished, InvalidPayload, NotFound, Retry, Suspended, leaves
from taskevents.jobs import definition, dispatch
from taskevents.log.attempts import Held, TooEarly
from taskevents.log.locking import locked
from taskevents.models import Task, database
from taskevents.worker.claim import Claim
from taskevents.worker.run import Run

_MAX_ON_END_TRIES = 10


def deliver(task_id: str) -> None:
    """An error that failed the attempt is raised, so that the queue's monitoring sees it."""
    claim, started = Claim(task_id, as_job=True), False
    try:
        with claim as run:
            started = True
            run_job(claim, run)
    except Exception as error:
        if not started and isinstance(error, Busy | Finished | NotFound):
            _handle_refusal(claim.task_id, error)
        elif not all(isinstance(leaf, Failure | Retry) for leaf in leaves(error)):
            raise


def deliver_and_drain(task_id: str) -> None:
    """For a worker that exits without waiting for its threads."""
    try:
        deliver(task_id)
    finally:
        publisher.drain()


def run_job(claim: Claim, run: Run) -> None:
    # During a deploy, a worker that knows the job may be about to start.
    claim.backoff = lambda errors, failure_count: definition.backoff_delay(failure_count, *definition.BACKOFF)
    job = definition.find(run._job)
    claim.backoff = job.retry_delay
    args, kwargs = exact.loads(run._load("call") or "")
    result = job.function(run, *args, **kwargs)
    if inspect.isawaitable(result):
        _check_for_gevent(result)
        _ = run.task  # Async code can't query for it.
        result = async_to_sync(_interruptibly)(run, result)
    if run._ended.get():  # The function called `complete` itself.
        return
    try:
        run.complete(result)
    except InvalidPayload:
        claim.backoff = lambda errors, failure_count: None  # The work is done; doing it again would not help.
        raise


def _check_for_gevent(work: Awaitable[Any]) -> None:
    if under_gevent():
        if inspect.iscoroutine(work):
            work.close()
        raise ImproperlyConfigured(
            "A gevent worker can't run async jobs or hooks. Use queue= to send them to another pool."
        )


async def _finish(work: Awaitable[Any]) -> None:
    await work


async def _interruptibly(run: Run, work: Awaitable[Any]) -> Any:
    loop, working = asyncio.get_running_loop(), asyncio.ensure_future(work)

    def interrupt() -> None:
        # A job that has been told already is cleaning up, and may await for that.
        if not run._raised and working.cancel():
            run._raised = run._stop

    def on_stop() -> None:
        with suppress(RuntimeError):  # The loop has just closed.
            loop.call_soon_threadsafe(interrupt)

    run._on_stop = on_stop
    if run._stop:
        on_stop()
    try:
        return await working
    except asyncio.CancelledError:
        run._check_halt()
        raise
    except Exception, Suspended:
        await run._finish_once_calls()
        raise
    finally:
        run._on_stop = None


def _handle_refusal(task_id: UUID, refusal: Exception) -> None:
    if not (task := Task.objects.using(database()).filter(pk=task_id).first()):
        return
    if isinstance(refusal, Held | TooEarly):
        # A message that is delivered again often means a dead worker. Coming back finds that out.
        if not dispatch.held:
            dispatch.send(task_id, task.queue, refusal.retry_after)
    elif isinstance(refusal, Finished) and (ledger := json.loads(task.ledger_json))["on_end"]:
        try:
            if (hook := definition.find(task.job).on_end) and inspect.isawaitable(work := hook(task)):
                _check_for_gevent(work)
                async_to_sync(_finish)(work)
        except Exception:
            if ledger["sends"] >= _MAX_ON_END_TRIES:
                _forget_on_end(task_id)
            raise
        _forget_on_end(task_id)


def _forget_on_end(task_id: UUID) -> None:
    with suppress(NotFound), locked(task_id) as log:
        log.ledger.on_end = False
        log.ledger.timers.pop("send", None)
