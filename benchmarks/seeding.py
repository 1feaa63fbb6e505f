"""Big tables, made in SQL from rows that the real API wrote."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from django.db import connection
from django.db.models import Model

import taskevents
from benchmarks import writers
from benchmarks.stage import database_url, worker
from taskevents.models import Event, Task

LONG_TASK = "long"


def clone(model: type[Model], source: str, **changes: str) -> None:
    """Inserts a row for each row of `source`, which calls the model's table `original`."""
    columns = [field.column for field in model._meta.local_concrete_fields]
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(changes.get(column, f'original."{column}"') for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {model._meta.db_table} ({names}) SELECT {values} FROM {source}")


@contextmanager
def borrowed(task: Task) -> Iterator[taskevents.Run]:
    """A run that leaves its task unfinished."""
    with suppress(taskevents.Retry), taskevents.claim(task.id) as run:
        yield run
        raise taskevents.Retry(after=0)


def long_task(events: int) -> Task:
    """An unfinished task with that many events: facts and log lines in turn."""
    task = taskevents.create(LONG_TASK, owner=writers.owner(), max_attempts=100)
    with borrowed(task) as run:
        run.log(writers.message(1))
        head = run.emit("line", writers.payload(2)).seq
        rows = Task.objects.filter(pk=task.pk)
        body = (
            """regexp_replace(original.body, '"seq":\\d+,"cursor":"\\d+(-\\w+","id":"\\w+\\.)\\d+', """
            """'"seq":' || n || ',"cursor":"' || n || '\\1' || n)"""
        )
        source = (
            f"(SELECT original.*, n, {body} AS copy FROM generate_series({head + 1}, {events - 1}) n "
            f"JOIN taskevents_event original ON task_id = '{task.id}' AND seq >= {head - 1} "
            f"AND seq % 2 = n % 2) original"
        )
        start = f"{rows.get().size} + sum(length(copy)) OVER (ORDER BY n) - length(copy)"
        clone(Event, source, seq="n", body="copy", start=start)
        last = Event.objects.filter(task=task).latest("seq")
        rows.update(head=last.seq, size=last.start + len(last.body), mark=last.cursor.partition("-")[2])
    analyze()
    return task


def many_tasks(count: int) -> None:
    """Tasks of ten names over thirty days. Of each thousand, 50 failed and one is still queued.

    Only the queued ones have events; the others are marked as pruned.
    """
    completed, failed, queued = (taskevents.create("original", owner=writers.owner()) for _ in range(3))
    with taskevents.claim(completed.id) as run:
        run.progress(10, 10)
    with suppress(taskevents.Failure), taskevents.claim(failed.id):
        raise taskevents.Failure("The file is empty.")
    which = (
        f"CASE WHEN n % 1000 = 7 THEN '{queued.id}' WHEN n % 20 = 3 THEN '{failed.id}' "
        f"ELSE '{completed.id}' END"
    )
    age = f"({count} - n) * interval '30 days' / {count}"
    clone(
        Task,
        f"generate_series(1, {count}) n JOIN taskevents_task original ON id = ({which})::uuid",
        id="gen_random_uuid()",
        name="'job-' || n / 7 % 10",
        pruned="ended_at IS NOT NULL",
        created_at=f"created_at - {age} - (n % 60 + n % 7) * interval '1 second'",
        started_at=f"started_at - {age} - n % 60 * interval '1 second'",
        ended_at=f"ended_at - {age}",
    )
    copies = "taskevents_task copy ON copy.status = 'pending' AND copy.name LIKE 'job-%'"
    clone(Event, f"taskevents_event original JOIN {copies} WHERE task_id = '{queued.id}'", task_id="copy.id")


def analyze() -> None:
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE taskevents_task, taskevents_event")


def fill(size: int) -> None:
    with connection.cursor() as cursor:  # Building an index afterwards is much quicker than keeping it up.
        cursor.execute(
            "SELECT indexname, indexdef FROM pg_indexes WHERE indexdef NOT LIKE '%UNIQUE%' "
            "AND tablename IN ('taskevents_task', 'taskevents_event')"
        )
        indexes = dict(cursor.fetchall())
        cursor.execute(f"DROP INDEX {', '.join(indexes)}")
        long_task(size)
        many_tasks(size)
        cursor.execute(f"SET maintenance_work_mem = '512MB'; {'; '.join(indexes.values())}")
        analyze()
        cursor.execute("CHECKPOINT")


def database_of(size: int) -> str:
    """The URL of a database with `size` tasks, and one of `size` events. Scenarios share it."""
    name = f"size_{size}"
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as server:
        if not server.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
            server.execute("DROP DATABASE IF EXISTS filling WITH (FORCE)")
            server.execute("CREATE DATABASE filling TEMPLATE empty")
            with worker(DATABASE_URL=database_url("filling")) as process:
                process.submit(fill, size).result()
            server.execute(f"ALTER DATABASE filling RENAME TO {name}")
    return database_url(name)
