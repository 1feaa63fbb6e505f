"""Real workers of each queue consume the messages that release 0.1.0 enqueued."""

import time

import pytest

from taskevents.models import Task
from tests.formats import recordings
from tests.formats.upgrade import upgrade_tables
from tests.jobs.conftest import use_queue  # noqa: F401
from tests.site.models import Row
from tests.support.waiting import wait_for

# Past the recorded backoff (1 s) and deadline (30 s), and before any message is due to be sent again.
SECONDS_SINCE_RECORDING = 60


def restore_messages(queue, messages):
    if queue.name == "django":
        recordings.insert_tables(messages)
    else:
        with queue.redis.connect() as client:
            recordings.restore_redis(client, messages)


def get_active_names():
    """Reads the rows directly, because a snapshot would do the work of the sweep."""
    return set(Task.objects.active().values_list("name", flat=True))


@pytest.mark.parametrize("queue_name", ["celery", "rq", "django"])
def test_worker_consumes_recorded_messages(queue_name, use_queue, configure):  # noqa: F811
    recording = recordings.read_recording(f"queue_{queue_name}")
    upgrade_tables(recording["tables"])
    queue = use_queue(queue_name)
    imports = ["tests.formats.worker_clock", *(["tests.site.celery"] if queue_name == "celery" else [])]
    offset = recording["recorded_at"] + SECONDS_SINCE_RECORDING - time.time()
    configure(SETTINGS={"IMPORTS": imports}, CLOCK_OFFSET=offset)

    restore_messages(queue, recording["deliveries"])
    queue.worker()
    wait_for(lambda: get_active_names() == {"deadline"} and Row.objects.exists(), timeout=60)
    assert Task.objects.get(name="pending").state["result"] == ascii((((1,),), {"größe": {2}}))
    assert Task.objects.get(name="delayed").state["result"] == 2
    assert [row.batch for row in Row.objects.all()] == ["on_end cancelled cancelled"]

    restore_messages(queue, recording["sweep"])
    wait_for(lambda: not get_active_names())
    assert Task.objects.get(name="deadline").state["error"]["code"] == "deadline_exceeded"
