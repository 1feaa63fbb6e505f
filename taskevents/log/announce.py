"""The public signals."""

from __future__ import annotations

from typing import Any

from django.dispatch import Signal, receiver

from taskevents.log.append import Log
from taskevents.models import Task
from taskevents.signals import log_changed, task_ended, task_started


@receiver(log_changed)
def _announce(log: Log, **_: Any) -> None:
    for duty, signal in (("started", task_started), ("ended", task_ended)):
        if duty in log.duties and signal.has_listeners(Task):
            _send_after_commit(log, signal)


def _send_after_commit(log: Log, signal: Signal) -> None:
    task = Task.objects.using(log.db.alias).get(pk=log.id)
    log.after_commit(lambda: signal.send_robust(Task, task=task))
