"""The tasks that the recorder creates with a release. The tests find each task by its name."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

import django_rq
import redis
from celery import current_app
from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.db import connection, connections, transaction
from django.test import Client

import taskevents
from taskevents.jobs.delivery import deliver_and_drain
from taskevents.models import Attempt, Event, Task
from taskevents.testing import hold_jobs
from tests.formats import jobs, reads, recordings
from tests.support.waiting import wait_for

# Any model with a text primary key can be the subject. taskevents stores only its label and that key.
SUBJECT = Session(pk="Größe-Ä漢😀")
KEY_OPTIONS = {"scope": "Ächme 漢", "key": "Schlüssel-Ab😀", "subject": SUBJECT}


def deliver_task(task):
    with suppress(ValueError):  # The job's own error, which a worker passes on to its queue.
        deliver_and_drain(str(task.id))
    return task


def deliver_in_subprocess(task):
    """Run a job that ends its process in the middle of the attempt."""
    connections.close_all()
    process = multiprocessing.get_context("fork").Process(target=deliver_task, args=[task])
    process.start()
    process.join()
    assert Task.objects.get(pk=task.id).status == "running"
    return task


def create_ended_tasks(owner):
    with taskevents.claim(taskevents.create("pruned", owner=owner)) as run:
        run.write("Text that pruning keeps 😀")
        run.complete({"rows": 3})
    call_command("taskevents", "prune", "--older-than=0s", verbosity=0)

    completed = taskevents.create("completed", owner=owner, **KEY_OPTIONS)
    with taskevents.claim(completed) as run:
        with run.step("Größe"):
            run.log("A log line", level="warning")
            run.diagnose("For operators 😀")
        run.update(page=2)
        for _ in range(2):  # The second call is a "duplicate" incident.
            run.emit("invoice.sent", {"number": 1}, id="Ünique")
        run.complete({"url": "/größe/"})
    with suppress(taskevents.Finished):  # A "refused" incident.
        taskevents.emit(completed, "late")

    with taskevents.claim(damaged := taskevents.create("damaged")) as run:
        run.emit("lost")
    with connection.cursor() as cursor:
        task_id = Task._meta.pk.get_db_prep_value(damaged.id, connection)
        cursor.execute(f"DELETE FROM {Event._meta.db_table} WHERE task_id = %s AND seq = 3", [task_id])

    failed = deliver_task(jobs.fail_if_recording.using(name="failed", max_attempts=1).enqueue())
    taskevents.retry(failed, by=owner, reason="Run it again")
    cancelled = jobs.run_with_end_hook.using(name="cancelled", owner=owner).enqueue()
    taskevents.cancel(cancelled, by=owner, reason="Not needed")


def create_pending_tasks(owner):
    jobs.echo_arguments.using(name="pending", owner=owner, queue="other").enqueue((1,), größe={2})
    jobs.run_with_end_hook.using(name="end_hook").enqueue()
    deliver_task(jobs.fail_if_recording.using(name="backoff").enqueue())
    deliver_task(jobs.fail_always.using(name="failing").enqueue())
    taskevents.emit(taskevents.create("deadline", deadline=1800), "webhook", {"number": 1}, id="Ünique")
    with suppress(ValueError), taskevents.claim(taskevents.create("abandoned", max_attempts=2)):
        raise ValueError("No worker claims this task again.")


def create_running_tasks(owner):
    deliver_in_subprocess(jobs.resume_from_checkpoint.using(name="dead_worker").enqueue(jobs.EXACT_VALUES))
    deliver_in_subprocess(jobs.exit_worker.using(name="timeout", timeout=1800).enqueue())
    task = deliver_in_subprocess(jobs.exit_worker.using(name="cancel_requested").enqueue())
    taskevents.cancel(task, by=owner, reason="Größe")


def create_cancel_on_attempt_row(owner):
    task = deliver_in_subprocess(jobs.exit_worker.using(name="cancel_on_attempt").enqueue())
    with transaction.atomic(), ThreadPoolExecutor() as executor:
        Task.objects.select_for_update().get(pk=task.id)
        executor.submit(taskevents.cancel, task, by=owner, reason="Größe").result()
    assert Attempt.objects.get(task=task).cancel_request


def create_prompts(owner, approver):
    def start_job(name, **arguments):
        return deliver_task(jobs.ask_questions.using(name=name, owner=owner).enqueue(**arguments))

    start_job("prompt_owner")
    start_job("prompt_user", username=approver.username)
    start_job("prompt_permission", to=jobs.PERMISSION)
    start_job("prompt_expiring", timeout=1800, default="default")
    taskevents.answer(start_job("prompt_answered", to=jobs.PERMISSION), "approve", True, by=approver)
    repeated = start_job("prompt_repeated", count=2)
    taskevents.answer(repeated, "approve", False, by=owner)
    deliver_task(repeated)
    expired = start_job("prompt_expired", timeout=0.5, default="default")
    wait_for(lambda: not taskevents.snapshot(expired).state["prompts"])


def create_children(owner):
    for name, positions in {"map_unfinished": [1], "map_finished": [2, 0, 1]}.items():
        parent = deliver_task(jobs.map_prices.using(name=name, owner=owner).enqueue())
        for position in positions:
            deliver_task(parent.children.get(position=position))
    parent = taskevents.create("parent", owner=owner, scope=KEY_OPTIONS["scope"])
    deliver_task(jobs.echo_arguments.using(name="child_completed", parent=parent).enqueue())
    jobs.echo_arguments.using(name="key_child", parent=parent, key=KEY_OPTIONS["key"]).enqueue()


def create_keyed_tasks(owner):
    for scope in (KEY_OPTIONS["scope"], KEY_OPTIONS["scope"].lower()):
        taskevents.create("key_bare", owner=owner, **KEY_OPTIONS | {"scope": scope})
    jobs.echo_arguments.using(name="key_job", owner=owner, **KEY_OPTIONS).enqueue()
    jobs.echo_arguments.using(name="key_no_owner", key=KEY_OPTIONS["key"]).enqueue()


def create_remote_attempt(owner):
    """Return the worker token."""
    task = taskevents.create("remote", owner=owner, lease=3600, max_attempts=2)
    token = taskevents.worker_token(task)
    calls = [{"call": "write", "text": "one "}, {"call": "checkpoint", "values": {"epoch": 1}}]
    for action, body in {"claim": {"worker": "gpu"}, "report": {"after": 0, "calls": calls}}.items():
        response = Client(headers={"Authorization": f"Bearer {token}"}).post(
            f"/tasks/{task.id}/worker/{action}/", {"run": "Rün-1"} | body, content_type="application/json"
        )
        assert response.status_code == 200, response.content
    return token


def dump_app_tables():
    return recordings.dump_tables([recordings.USER_TABLE, *recordings.list_app_tables()])


def record_rows():
    owner, approver = (User.objects.create_user(name) for name in ("owner", "approver"))
    with hold_jobs():
        create_ended_tasks(owner)
        create_pending_tasks(owner)
        create_running_tasks(owner)
        create_prompts(owner, approver)
        create_children(owner)
        create_keyed_tasks(owner)
        worker_token = create_remote_attempt(owner)
        # Reading a task applies the cancel on its attempt row, so no read of that task is recorded.
        task_ids = list(Task.objects.order_by("name", "created_at").values_list("pk", flat=True))
        if connection.vendor != "sqlite":  # SQLite has no row locks, so a cancel is never stored there.
            create_cancel_on_attempt_row(owner)
        return {
            "recorded_at": time.time(),
            "task_token": taskevents.token(Task.objects.get(name="completed")),
            "worker_token": worker_token,
            "column_types": recordings.get_column_types(apps),
            "tables": dump_app_tables(),
            "incidents": reads.run_audit(),
            "reads": {str(task_id): reads.read_task(task_id) for task_id in task_ids},
        }


def take_messages():
    """Remove and return everything that is in the queue."""
    if settings.TASKEVENTS["BACKEND"] == "django":
        messages = recordings.dump_tables([recordings.MESSAGE_TABLE])
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {recordings.MESSAGE_TABLE}")
        return messages
    with redis.Redis.from_url(os.environ["REDIS_URL"]) as client:
        messages = recordings.dump_redis(client)
        client.flushall()
    return messages


def enqueue_sweep():
    """Enqueue the sweep by the name that docs/jobs.md gives to each queue's scheduler."""
    match settings.TASKEVENTS["BACKEND"]:
        case "celery":
            current_app.tasks["taskevents.sweep"].delay()
        case "rq":
            django_rq.get_queue(commit_mode="auto").enqueue("taskevents.sweep")
        case "django":
            import_module("taskevents.jobs.on_django").sweep.enqueue()


def record_messages():
    retried = jobs.fail_with_short_backoff.using(name="delayed").enqueue()
    cancelled = jobs.run_with_end_hook.using(name="cancelled").enqueue()
    take_messages()  # Leaves exactly one message for each task in the recording.
    deliver_task(retried)
    taskevents.cancel(cancelled)
    jobs.echo_arguments.using(name="pending").enqueue((1,), größe={2})
    deliveries = take_messages()
    taskevents.create("deadline", deadline=30)
    enqueue_sweep()
    return {
        "recorded_at": time.time(),
        "tables": dump_app_tables(),
        "deliveries": deliveries,
        "sweep": take_messages(),
    }
