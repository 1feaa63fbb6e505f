from __future__ import annotations

from datetime import timedelta

import django_rq
from django.conf import settings

from taskevents.exceptions import InvalidPayload
from taskevents.jobs.delivery import deliver_and_drain


def check_queue(queue: str) -> None:
    if (queue or "default") not in getattr(settings, "RQ_QUEUES", {}):
        raise InvalidPayload(f"RQ_QUEUES has no queue {queue or 'default'!r}.")


def send(task_id: str, queue: str, delay: float) -> None:
    # The commit has happened, and in a worker there is no request whose end could be waited for.
    target = django_rq.get_queue(queue or "default", commit_mode="auto")
    options = {"job_timeout": -1, "result_ttl": 0}  # RQ would otherwise kill a job after three minutes.
    if not delay:
        target.enqueue(deliver_and_drain, task_id, **options)
    elif target.is_async:
        target.enqueue_in(timedelta(seconds=delay), deliver_and_drain, task_id, **options)
