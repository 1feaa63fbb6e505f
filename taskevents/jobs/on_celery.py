from __future__ import annotations

from functools import partial
from typing import Any

from celery import shared_task
from celery.exceptions import OperationalError

from taskevents.jobs import delivery
from taskevents.log.settle import sweep as sweep_overdue

# Acknowledged late, so that the broker brings back the message of a worker that died.
deliver = shared_task(
    name="taskevents.deliver", ignore_result=True, acks_late=True, reject_on_worker_lost=True
)(delivery.deliver)
sweep = shared_task(name="taskevents.sweep", ignore_result=True)(sweep_overdue)


def check_queue(queue: str) -> None:
    """Celery makes queues as they are named."""


def send(task_id: str, queue: str, delay: float) -> None:
    if not deliver.app.conf.task_always_eager:
        publish = partial(_publish, task_id, queue=queue or None, countdown=delay or None)
        try:
            publish()
        except OperationalError:
            # The socket may have been stale. Kombu's own retry can publish on the channel that it has closed.
            publish()
    elif not delay:
        deliver.apply((task_id,), throw=False)


def _publish(task_id: str, **options: Any) -> None:
    with deliver.app.producer_or_acquire() as producer:
        # Kombu would hold a web request for six seconds while it waits for a broker that is down.
        # Trying again at once is enough for a list of fallback brokers.
        policy = {"max_retries": len(producer.connection.alt), "interval_start": 0, "interval_step": 0}
        producer.connection.ensure_connection(**policy)
        deliver.apply_async((task_id,), producer=producer, retry=False, **options)
