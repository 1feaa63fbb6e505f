"""Writes from outside a run: a view, a webhook, an operator."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

from taskevents import payloads
from taskevents.log import incidents, lifecycle, prompts, sql
from taskevents.log.creation import user_id
from taskevents.log.facts import Fact
from taskevents.log.locking import Locked, locked
from taskevents.log.settle import enforce, enforce_timers
from taskevents.models import ACTIVE, Attempt, Event, Task

MAX_REASON = 1000
_CANCEL_PATIENCE = 0.25


def emit(task: Any, type: str, data: Any = None, *, id: Any = None) -> Event:
    """Append a custom event. An `id` that was used before returns the first event."""
    fact = Fact.checked(type, data, id)
    try:
        with locked(payloads.task_id(task)) as log:
            if first := fact.repeats(log):
                return first
            enforce_timers(log)
            if not log.ended:
                return fact.append_to(log)
        incidents.note(log.id, "refused", log.row.head, f"A {fact.type!r} event came after the ending.")
        raise lifecycle.finished(log)
    finally:
        incidents.flush_on_commit()


def cancel(task: Any, *, by: Any = None, reason: str = "", force: bool = False) -> bool:
    """Ask the worker to stop, or end the task now if there is none. False if the task had ended already."""
    task_id = payloads.task_id(task)
    request = {"by": user_id(by, "by"), "reason": payloads.text(reason, "reason", MAX_REASON), "force": force}
    give_up = time.monotonic() + _CANCEL_PATIENCE
    while time.monotonic() < give_up:
        with suppress(Locked):
            return _cancel(task_id, request, wait=False)
        time.sleep(0.01)
    return (not force and _leave_request(task_id, request)) or _cancel(task_id, request, wait=True)


def _cancel(task_id: UUID, request: dict[str, Any], *, wait: bool) -> bool:
    with locked(task_id, wait=wait) as log:
        enforce_timers(log)
        if log.ended:
            return False
        lifecycle.cancel(log, **request)
        enforce(log)
        return True


def _leave_request(task_id: UUID, request: dict[str, Any]) -> bool:
    """The worker has the lock for a long transaction. It, or the next reader, finds this and applies it."""
    db = sql.connection()
    if db.vendor == "sqlite":  # One lock covers every row.
        return False
    held = Task.objects.using(db.alias).filter(pk=task_id, status__in=ACTIVE, holder__isnull=False)
    for holder in held.values_list("holder", flat=True):
        Attempt.objects.using(db.alias).filter(pk=holder).update(
            cancel_request=json.dumps(request, default=str)
        )
        return held.filter(holder=holder).exists()
    return False


def answer(task: Any, prompt: Any, value: Any, *, by: Any = None, reason: str = "") -> None:
    """Answer the open prompt with this name or id. The first answer wins. Only operators see `reason`."""
    value, by_id = payloads.clean(value, "value"), user_id(by, "by")
    note = payloads.storable(payloads.text(reason, "reason", MAX_REASON)) or None
    with locked(payloads.task_id(task)) as log:
        enforce_timers(log)
        if not log.ended:
            return prompts.answer(log, prompt, value, by_id, note)
    raise lifecycle.finished(log)
