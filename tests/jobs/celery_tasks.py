"""A site's own Celery tasks, each with a `claim` block added."""

import logging
import os
import signal
import time

from celery import shared_task
from celery.exceptions import Ignore, SoftTimeLimitExceeded

import taskevents
from tests.jobs.gates import stop_at
from tests.site.models import Row


@shared_task(bind=True, max_retries=2)
def retries(self, failures, countdown=0):
    with taskevents.claim(self.request.id) as run:
        run.write(f"try {self.request.retries}")
        if self.request.retries < failures:
            raise self.retry(exc=ConnectionError("Not yet"), countdown=countdown)


@shared_task(bind=True, autoretry_for=(ConnectionError,), max_retries=2, default_retry_delay=0)
def autoretries(self, failures):
    with taskevents.claim(self.request.id):
        if self.request.retries < failures:
            raise ConnectionError("Not yet")


@shared_task(bind=True)
def overruns(self, catch=False):
    with taskevents.claim(self.request.id) as run:
        try:
            while True:
                run.progress(1)
                time.sleep(0.01)
        except SoftTimeLimitExceeded:
            if not catch:
                raise
            run.complete("partial")


@shared_task(bind=True)
def double(self, number):
    with taskevents.claim(self.request.id) as run:
        if number == 0:
            taskevents.cancel(run.id)
        if number > 100:
            raise ValueError("Too big")
        run.check()
        run.complete(number * 2)
        return number * 2
    raise Ignore  # Cancelled.


@shared_task(bind=True, acks_late=True, reject_on_worker_lost=True, max_retries=None)
def survives(self):
    try:
        with taskevents.claim(self.request.id) as run:
            if run.attempt == 1:
                os.kill(os.getpid(), signal.SIGKILL)
    except taskevents.Busy as busy:
        raise self.retry(countdown=busy.retry_after) from None


@shared_task(bind=True)
def delegates(self, number):
    with taskevents.claim(self.request.id):
        return self.replace(double.s(number))


@shared_task
def record(number, batch):
    Row.objects.create(batch=batch, number=number or 0)


@shared_task(bind=True)
def reports(self, name, gate):
    with taskevents.claim(self.request.id) as run:
        with run.step(name):
            for number in range(200):
                run.write(f"{name}{number} ")
                run.progress(number + 1, 200)
                time.sleep(0.001)
            logging.getLogger("shop").warning(name)
            stop_at(gate)
        with run.guard():
            Row.objects.create(batch=name)
