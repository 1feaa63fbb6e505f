"""Faults that only a process itself can inject, the evidence of a worker's health, and signal receivers."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import psycopg
from celery import signals
from django.conf import settings
from django.dispatch import receiver
from django.utils import timezone

from taskevents import publisher
from taskevents.signals import task_ended, task_started
from tests.chaos.site import crashes, defences
from tests.chaos.site.journal import DIRECTORY, note, note_fault, tripped, true_time

PULSE = 0.2

finishing = threading.Event()  # The job's next commit is its ending.
_skew = 0.0


def _register_process():
    """Let the checker map a pid to its node, and the database proxy a connection to its pid."""
    os.environ["PGAPPNAME"] = str(os.getpid())
    note("process")


@signals.worker_process_init.connect
def _start_pool_process(**_):
    _register_process()
    ring = publisher.ring

    def die_or_ring(*args):
        is_ending = finishing.is_set() and threading.current_thread() is threading.main_thread()
        if tripped("kill_before_publish") or (is_ending and tripped("kill_before_last_publish")):
            note_fault("kill", pid=os.getpid())
            os.kill(os.getpid(), signal.SIGKILL)
        ring(*args)

    publisher.ring = die_or_ring
    time.time = lambda: true_time() + _skew
    timezone.now = lambda: datetime.fromtimestamp(time.time(), UTC)
    threading.Thread(target=_witness, daemon=True).start()


def _witness():
    """Shows, without the product, when this process ran and could reach the database."""
    global _skew
    while True:
        try:
            with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
                while connection.execute("SELECT 1"):
                    note("pulse")
                    with suppress(FileNotFoundError, ValueError):
                        _skew = float((DIRECTORY / f"skew-{settings.CHAOS['node']}").read_text())
                    time.sleep(PULSE)
        except psycopg.OperationalError:
            note("outage")
            time.sleep(PULSE)


@signals.task_prerun.connect
def _mark_busy(**_):
    finishing.clear()
    (DIRECTORY / "busy" / str(os.getpid())).touch()


@signals.task_postrun.connect
def _mark_idle(retval, **_):
    (DIRECTORY / "busy" / str(os.getpid())).unlink()
    note("idle")
    error = retval or sys.exception()  # Celery sets `retval` only for an Exception; a stop propagates.
    is_expected = isinstance(error, SystemExit) or getattr(error, "is_expected", False)
    if isinstance(error, BaseException) and not is_expected:
        crashes.note_if_crash(error)


@receiver(task_started)
def _note_task_started(task, **_):
    note("task_started", task=str(task.id), attempt=task.attempt)


@receiver(task_ended)
def _note_task_ended(task, **_):
    note("task_ended", task=str(task.id), status=task.status)


_register_process()
crashes.listen()
if settings.CHAOS["without"]:
    defences.REMOVERS[settings.CHAOS["without"]]()
