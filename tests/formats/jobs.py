"""Jobs that a release starts during recording, and that the current code finishes in the tests.

The recordings hold the dotted paths of these functions and digests of their `once`, `ask` and `map` calls.
Do not rename them or change those calls.
"""

import os
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from django.contrib.auth.models import User

import taskevents
from tests.site.models import Row

IS_RECORDING = "RECORDED_RELEASE" in os.environ
PERMISSION = "auth.change_group"
ITEMS = ["apple", "pear", "plum"]

# `ascii()` of these values shows each type, so equal output means equal values of equal types.
EXACT_VALUES = {
    "scalars": [None, True, 2**70, 0.1, float("inf"), float("nan"), "Größe 😀\0\ud800"],
    "containers": [(1, [2]), {3}, frozenset({4}), {5: "five", (6,): "six"}, {"\0": "tag"}],
    "objects": [b"\0\xff", UUID(int=7), Decimal("1.10"), timedelta(-1, 2, 3), date(2020, 2, 29)],
    "times": [
        time(1, 2, 3, 4),
        datetime(2020, 1, 2, 3, 4, 5, 6),
        datetime(2020, 1, 2, tzinfo=UTC),
        datetime(2020, 1, 2, tzinfo=timezone(timedelta(minutes=330))),
        datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    ],
}


def record_call(name):
    """The `Row` table is not recorded, so in a test it lists only the calls made after the upgrade."""
    Row.objects.create(batch=name)


def exit_if_recording(run):
    """End the worker process without closing the attempt."""
    if IS_RECORDING:
        run.flush()
        os._exit(0)


def record_end(task):
    record_call(f"on_end {task.name} {task.status}")


@taskevents.job
def echo_arguments(run, *args, **kwargs):
    return ascii((args, kwargs))


@taskevents.job(on_end=record_end)
def run_with_end_hook(run):
    return "done"


@taskevents.job(max_attempts=2, backoff=600)
def fail_if_recording(run):
    if IS_RECORDING:
        raise ValueError("The first attempt fails.")
    return run.attempt


@taskevents.job(max_attempts=2, backoff=1)
def fail_with_short_backoff(run):
    return fail_if_recording(run)


@taskevents.job(max_attempts=3, backoff=0)
def fail_always(run):
    raise ValueError("Every attempt fails.")


@taskevents.job(lease=3600)
def exit_worker(run):
    exit_if_recording(run)


@taskevents.job(max_attempts=2, lease=3600)
def resume_from_checkpoint(run, values):
    def compute_values(name):
        record_call(name)
        run.write(f"{name} once 😀\n")
        return EXACT_VALUES if name == "second" else (1, "one")

    first_result = run.once("first", compute_values, "first")
    if not run.saved:
        record_call("checkpoint")
        run.write("before the checkpoint 漢\n")
        run.write("kept", stream="notes")
        run.metric(accuracy=0.75, loss=0.5)
        run.progress(1, 3, "Checkpoint")
        run.checkpoint(values=EXACT_VALUES)
    second_result = run.once("second", compute_values, "second")
    if IS_RECORDING:
        run.write("after the checkpoint\n")
        run.metric(loss=0.25)
        run.progress(2, 3, "Withdrawn")
    exit_if_recording(run)
    run.write("end")
    run.metric(loss=0.125)
    return {
        "arguments": ascii(values),
        "checkpoint": ascii(run.saved["values"]),
        "first": ascii(first_result),
        "second": ascii(second_result),
    }


@taskevents.job
def ask_questions(run, count=1, username=None, **options):
    if username:
        options["to"] = User.objects.get(username=username)
    replies = [run.ask("approve", {"question": "Größe?"}, **options) for _ in range(count)]
    return [[reply.value, reply.by and reply.by.username, reply.expired] for reply in replies]


@taskevents.job
def get_price(run, item):
    record_call(f"{run.task.name} {item}")
    return f"price of {item}"


@taskevents.job
def map_prices(run):
    child_job = get_price.using(name=f"{run.task.name}_child", key="shared by the map")
    return dict(zip(ITEMS, run.map("prices", child_job, ITEMS), strict=True))
