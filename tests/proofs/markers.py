"""A job that leaves a marker in every private place, fails once, and then waits for an answer."""

import logging

from django.contrib.auth import get_user_model

import taskevents
from taskevents.logging import Handler

PRIVATE = {place: f"private-{place}" for place in ("argument", "checkpoint", "once", "log", "traceback")}
SHOWN = "shown-to-viewers"


@taskevents.job(max_attempts=2, retry_on=(OSError,), backoff=(0.001, 0.001))
def keep_secrets(run, argument, assignees):
    run.update(note=SHOWN)
    run.checkpoint(note=PRIVATE["checkpoint"])
    run.once("fetch", lambda: PRIVATE["once"])
    Handler().handle(logging.makeLogRecord({"msg": PRIVATE["log"], "levelno": logging.ERROR}))
    if run.attempt == 1:
        raise OSError(PRIVATE["traceback"])
    run.ask("send", {"question": SHOWN}, to=list(get_user_model().objects.filter(pk__in=assignees)))
