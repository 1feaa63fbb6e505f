"""Jobs that do nothing, so that only the bookkeeping is timed."""

from typing import Any

import taskevents
from benchmarks.site.celery import app


@app.task(ignore_result=False)
def celery_echo(number: int) -> int:
    return number


@app.task(ignore_result=False, track_started=True)
def tracked_celery_echo(number: int) -> int:
    return number


@taskevents.job()
def echo(run: Any, number: int) -> int:
    return number


@taskevents.job()
def fan_out(run: Any, children: int) -> Any:
    return run.map("children", echo, list(range(children)))
