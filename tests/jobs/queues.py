"""The three queues, with their real workers."""

import contextlib
import sys

import psutil
from django.db import connection

import taskevents
from taskevents.models import Attempt, Task
from tests.core.reading import state
from tests.support.processes import Process
from tests.support.waiting import wait_for

TIMELINE_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"timeline": {"class": "taskevents.logging.Handler"}},
    "loggers": {"shop": {"handlers": ["timeline"]}},
}
_TABLE = "django_tasks_database_dbtaskresult"


class Worker(Process):
    def family(self):
        return [psutil.Process(self.pid), *self.descendants()]

    def began(self, task):
        pid = int(Attempt.objects.get(task=task, number=1).worker.rpartition(":")[2])
        return pid in [member.pid for member in self.family()]

    @contextlib.contextmanager
    def frozen(self):
        """SIGSTOP, then SIGCONT, also for RQ's work horse, which leaves the process group."""
        family = self.family()
        for member in family:
            member.suspend()
        yield
        for member in family:
            member.resume()


class Queue:
    def __init__(self, name, managed, redis):
        self.name, self.managed, self.redis = name, managed, redis

    def worker(self, *, pool="prefork", concurrency=1, queue=None):
        """Start a worker. Only Celery has pools."""
        if self.name == "celery":
            argv = ["celery", "-A", "tests.site.celery", "worker", "-P", pool, "-c", concurrency]
            argv += ["-Q", queue or "celery", "-I", "tests.jobs.celery_tasks", "--prefetch-multiplier=1"]
            argv += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        elif self.name == "rq":
            argv = ["django", "rqworker", queue or "default", "--with-scheduler"]
        else:
            argv = ["django", "db_worker", "--interval=0.05", "--no-reload", "--no-startup-delay"]
            argv += ["--queue-name", queue or "default"]
        return self.managed(Worker(sys.executable, "-m", *argv, env={"C_FORCE_ROOT": "1"}))

    def waiting(self):
        """How many messages no worker has taken."""
        if self.name == "django":
            return _execute(f"SELECT id FROM {_TABLE} WHERE status = 'READY'")
        with self.redis.connect() as client:
            return client.llen("celery" if self.name == "celery" else "rq:queue:default")

    def lose_messages(self):
        if self.name == "django":
            _execute(f"DELETE FROM {_TABLE}")
        else:
            self.redis.restart()

    @contextlib.contextmanager
    def down(self):
        """The broker of django-tasks-db is a table, so that is taken away."""
        if self.name == "django":
            _execute(f"ALTER TABLE {_TABLE} RENAME TO away")
        else:
            self.redis.kill()
        try:
            yield
        finally:
            if self.name == "django":
                _execute(f"ALTER TABLE away RENAME TO {_TABLE}")
            else:
                self.redis.start()


def _execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.rowcount


def watch_to_end(task):
    """The final state. Like any reader, this settles what is overdue."""
    wait_for(lambda: taskevents.snapshot(task).ended, timeout=60, interval=0.05)
    return state(task)


def unwatched_end(task):
    """The final state of a task that nobody reads until then."""
    wait_for(lambda: not Task.objects.filter(pk=task.id).active().exists(), timeout=60, interval=0.05)
    return state(task)
