"""The threads outside the workers: they start, emit, cancel, answer and delete, and roll some of it back."""

import random
import sys
import threading
import time
from contextlib import suppress

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction

import taskevents
from taskevents.jobs.dispatch import adapter
from taskevents.models import Task
from tests.chaos.site import jobs
from tests.chaos.site.archive import create_archive
from tests.chaos.site.crashes import note_if_crash
from tests.chaos.site.journal import (
    DIRECTORY,
    Author,
    Rollback,
    new_value,
    note,
    note_enqueue,
    tripped,
    true_time,
)
from tests.support.sessions import session_cookies

CLAIMER_DEADLINE = 15


def prepare():
    """Make the tables and the tasks' owner, and return the viewers' Cookie header."""
    call_command("migrate", run_syncdb=True, verbosity=0)
    create_archive()
    cookies = session_cookies(User.objects.create_user("owner"))
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


def active():
    return list(Task.objects.active().filter(parent=None).order_by("created_at"))


def generate_job_names():
    """The scenario's jobs in shuffled rounds, so that a short run has each of them."""
    chance, names = random.Random(settings.CHAOS["seed"]), settings.CHAOS["jobs"]
    while True:
        yield from chance.sample(names, len(names))


job_names = generate_job_names()


def create_task(job_name, seed, **options):
    called_at, owner = true_time(), User.objects.get()
    if job_name == "claimer":
        options["deadline"] = options.get("deadline") or CLAIMER_DEADLINE
        task = taskevents.create(job_name, owner=owner, lease=settings.CHAOS["lease"], **options)
        transaction.on_commit(lambda: jobs.claimer.delay(str(task.id), seed))
    else:
        name = options.get("key", job_name)  # Different jobs then share both a name and a key.
        task = getattr(jobs, job_name).using(name=name, owner=owner, **options).enqueue(seed)
    note_enqueue(task, job_name, seed, called_at, **options)
    return task


def start_task(chance):
    if tripped("flood"):
        name = "flood"
    elif len(active()) < settings.CHAOS["in_flight"]:
        name = next(job_names)
    else:
        return
    if chance.random() < 0.1:
        with suppress(Rollback), transaction.atomic():
            task = create_task(name, chance.getrandbits(32))
            taskevents.emit(task.id, "fact", {"value": Author(task.id).doomed("fact")})
            raise Rollback
    deadline = chance.uniform(1, 6) if chance.random() < settings.CHAOS["deadline_probability"] else None
    with transaction.atomic():
        create_task(name, chance.getrandbits(32), deadline=deadline)


def start_keyed_task(chance):
    if names := settings.CHAOS["keyed_jobs"]:
        with transaction.atomic():
            create_task(chance.choice(names), chance.getrandbits(32), key="shared")
            time.sleep(0.05)  # So that the other thread meets an uncommitted task with the key.


def cancel_task(task, *, force):
    note("cancel_call", task=str(task.id))
    if taskevents.cancel(task.id, force=force):
        note("cancel", task=str(task.id), force=force)


def delete_task(task):
    task_id = str(task.id)
    note("delete_call", task=task_id)
    task.delete()
    note("delete", task=task_id)


def answer_prompt(chance, author, prompt_id):
    with suppress(taskevents.Conflict):  # Another answer or the expiry came first.
        if chance.random() < 0.3:
            roll_back(lambda: taskevents.answer(author.task, prompt_id, author.doomed("task.answered")))
        with author.writing() as write:
            taskevents.answer(author.task, prompt_id, write("task.answered"))


def act_on_random_task(chance):
    if not (tasks := active()):
        return
    if tripped("deliver_twice"):
        ended = Task.objects.exclude(ended_at=None).order_by("-ended_at")[:2]
        for each in [*tasks, *ended]:
            if each.job:
                adapter().send(str(each.id), "", 0)
        return
    task = chance.choice(tasks)
    try:
        act_on_task(chance, task)
    except taskevents.Finished:
        pass
    except taskevents.NotFound:
        if Task.objects.filter(pk=task.id).exists():
            raise


def act_on_task(chance, task):
    author, prompts = Author(task.id), task.state["prompts"]
    if chance.random() < settings.CHAOS["delete_probability"]:
        delete_task(task)
    elif any(prompt["name"] == jobs.CANCEL_PROMPT for prompt in prompts.values()):
        cancel_task(task, force=False)
    elif prompts:
        answer_prompt(chance, author, next(iter(prompts)))
    elif (roll := chance.random()) < 0.015:
        cancel_task(task, force=chance.random() < 0.5)
    elif roll < 0.1:
        roll_back(lambda: taskevents.cancel(task.id, reason=author.doomed("task.cancelled"), force=True))
    elif roll < 0.3:
        roll_back(lambda: taskevents.emit(task.id, "fact", {"value": author.doomed("fact")}))
    elif roll < 0.5:
        with author.writing(transaction.atomic()) as write:
            taskevents.emit(task.id, "fact", {"value": write("fact")})
            time.sleep(0.05)
    else:
        value = new_value()
        for _ in range(chance.randint(1, 2)):
            with author.writing() as write:
                taskevents.emit(task.id, "fact", {"value": write("fact", value)}, id=value)


def roll_back(action):
    with suppress(Rollback), transaction.atomic():
        action()
        time.sleep(0.05)
        raise Rollback


def repeat(action, name):
    chance = random.Random(f"{settings.CHAOS['seed']} {name}")
    while not (DIRECTORY / "healed").exists():
        try:
            action(chance)
        except (Exception, taskevents.TaskError) as error:
            note_if_crash(error)
            connection.close()
        time.sleep(chance.uniform(0.05, 0.2))


def act_together(*actions):
    threads = [threading.Thread(target=repeat, args=(each, n)) for n, each in enumerate(actions)]
    for thread in threads:
        thread.start()
    print("acting", file=sys.stderr)
    for thread in threads:
        thread.join()


def main():
    act_together(start_task, act_on_random_task, act_on_random_task, start_keyed_task, start_keyed_task)


def run_sweep():
    """Settle the tasks that nobody watches, until the process is killed."""
    note("sweep")
    print("sweeping", file=sys.stderr)
    while True:
        taskevents.sweep()
        time.sleep(0.1)
