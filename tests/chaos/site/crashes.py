"""Errors that no fault explains."""

import logging
import traceback

import kombu.exceptions
import redis
from django.conf import settings
from django.core.exceptions import RequestAborted
from psycopg.errors import IdleInTransactionSessionTimeout

from tests.chaos.site.journal import OUTAGES, note, note_fault

_EXPLAINED = (
    *OUTAGES,
    redis.ConnectionError,
    redis.TimeoutError,
    kombu.exceptions.OperationalError,
    ConnectionError,
    RequestAborted,  # Django's word for a client that has left.
)


def is_outage(error):
    was_frozen = isinstance(error.__cause__, IdleInTransactionSessionTimeout)
    return was_frozen or isinstance(error, _EXPLAINED)


def note_if_crash(error):
    if not is_outage(error):
        note("crash", detail="".join(traceback.format_exception(error)))


class LoggedCrashes(logging.Handler):
    """Hears of a view's 500, a consumer that died, and whatever a background thread caught."""

    def emit(self, record):
        if record.exc_info and record.exc_info[1]:
            note_if_crash(record.exc_info[1])


class CeleryCrashHandler(logging.Handler):
    """Journals a crash of Celery's main process as a fault, because it terminates the pool processes."""

    def emit(self, record):
        if record.getMessage().startswith("Unrecoverable error"):
            note_fault("kill", duration=1, node=settings.CHAOS["node"])


def listen():
    logging.getLogger("celery.worker").addHandler(CeleryCrashHandler(logging.CRITICAL))
    for name in ("taskevents", "django.request", "daphne", "asyncio"):
        logging.getLogger(name).addHandler(LoggedCrashes(logging.ERROR))
