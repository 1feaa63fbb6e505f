from __future__ import annotations

from datetime import timedelta

from django.tasks import task
from django.utils import timezone

from taskevents.exceptions import InvalidPayload
from taskevents.jobs import delivery
from taskevents.log.settle import sweep as sweep_overdue


# A worker finds these two by their dotted paths, so they are defined here and not just wrapped.
@task
def deliver(task_id: str) -> None:
    delivery.deliver(task_id)


@task
def sweep() -> int:
    return sweep_overdue()


def check_queue(queue: str) -> None:
    known = deliver.get_backend().queues
    if queue and known and queue not in known:
        raise InvalidPayload(f"TASKS['default']['QUEUES'] has no queue {queue!r}.")


def send(task_id: str, queue: str, delay: float) -> None:
    if not delay or deliver.get_backend().supports_defer:
        run_after = timezone.now() + timedelta(seconds=delay) if delay else None
        deliver.using(queue_name=queue or None, run_after=run_after).enqueue(task_id)
