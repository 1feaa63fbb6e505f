"""The workload: jobs that write unique values with every API call. ../model.py has their expected results."""

import asyncio
import random
import secrets
import time
from contextlib import suppress
from decimal import Decimal
from functools import partial

from asgiref.sync import async_to_sync, sync_to_async
from celery import shared_task
from django.conf import settings
from django.db import connection, transaction

import taskevents
from tests.chaos.site.crashes import is_outage
from tests.chaos.site.hooks import finishing
from tests.chaos.site.journal import (
    OUTAGES,
    Author,
    InjectedError,
    Rollback,
    new_value,
    note,
    note_enqueue,
    true_time,
)
from tests.site.models import Row

CANCEL_PROMPT = "cancel"  # The outsiders cancel a task that has a prompt of this name.

job = partial(taskevents.job, max_attempts=4, lease=settings.CHAOS["lease"], backoff=(0.2, 1))


def note_on_end(task):
    note("on_end", task=str(task.id), status=task.status)


async def anote_on_end(task):
    note_on_end(task)


def begin_attempt(run, job_name, argument):
    author = Author(run.id, run.attempt)
    author.note("attempt", job=job_name, argument=argument)
    return author, random.Random(f"{argument} {run.attempt}")


def inject_error(author, chance, probability):
    if chance.random() < probability:
        author.note("injected_error")
        raise InjectedError


def report_progress(run, author, current, total):
    author.note("progress", current=current, total=total)
    run.progress(current, total)


def log_lines(run, author, count, padding=""):
    for value in author.reports("task.log", count):
        run.log(value + padding)


def write_text(run, author):
    run.write(f"{author.reports('task.text')[0]} ")


def announce_result(author, **result):
    finishing.set()
    author.announce("task.completed", [value := new_value()], "unknown")
    return {"value": value, **result}


def finish(run, author, chance, **result):
    if chance.random() < 0.5:
        return announce_result(author, **result)
    finishing.set()
    with author.writing() as write:
        run.complete({"value": write("task.completed"), **result})


def emit_with_retries(run, author):
    """Repeats a fact whose answer was lost, with the same id."""
    value = new_value()
    for tries_left in range(8, -1, -1):
        try:
            with author.writing() as write:
                return run.emit("fact", {"value": write("fact", value)}, id=value)
        except OUTAGES:
            if not tries_left:
                raise
            connection.close()
            time.sleep(0.25)


def write_mixed_events(run, author, chance, step_count):
    """Facts and reports, in and out of transactions and savepoints."""
    author.note("progress", current=0, total=step_count)
    for step in run.track(range(step_count)):
        log_lines(run, author, chance.randint(2, 40))
        match chance.choice(["emit", "emit", "update", "text", "step", "rollback", "savepoint"]):
            case "emit":
                emit_with_retries(run, author)
            case "update":
                with author.writing() as write:
                    run.update(latest=write("task.updated"))
            case "text":
                write_text(run, author)
            case "step":
                with run.step(f"step {step}"):
                    run.metric(step=step)
            case "rollback":
                with suppress(Rollback), transaction.atomic():
                    run.emit("fact", {"value": author.doomed("fact")})
                    log_lines(run, author, 2)
                    time.sleep(0.05)
                    run.complete({"value": author.doomed("task.completed")})
                    raise Rollback
            case "savepoint":
                with author.writing(transaction.atomic()) as write:
                    run.emit("fact", {"value": write("fact")})
                    with suppress(Rollback), transaction.atomic():
                        log_lines(run, author, 2)
                        run.update(latest=author.doomed("task.updated"))
                        raise Rollback
                    run.emit("fact", {"value": write("fact")})
        inject_error(author, chance, 0.003)
        time.sleep(chance.uniform(0, 0.1))
        author.note("progress", current=step + 1, total=step_count)


@job
def chatter(run, seed):
    author, chance = begin_attempt(run, "chatter", seed)
    write_mixed_events(run, author, chance, step_count=30)
    return finish(run, author, chance)


def import_rows(run, job_name, seed):
    """Each row exactly once, however many attempts it takes."""
    author, chance = begin_attempt(run, job_name, seed)
    rows = 1 + seed % 40
    for number in range(run.saved.get("next", 0), rows):
        write_text(run, author)
        log_lines(run, author, chance.randint(2, 40))
        with author.writing(run.guard()) as write:
            Row.objects.create(batch=write("row", number=number), number=number)
            time.sleep(chance.uniform(0, 0.1))
            run.checkpoint(next=number + 1)
            time.sleep(chance.uniform(0, 0.03))
        with author.writing(run.guard()) as write:  # Here the fence is guard's alone.
            Row.objects.create(batch=write("row"))
            time.sleep(chance.uniform(0, 0.05))
        report_progress(run, author, number + 1, rows)
    return finish(run, author, chance, rows=rows)


@job(on_end=note_on_end)
def importer(run, seed):
    return import_rows(run, "importer", seed)


async def stream_text(run, author, chance):
    for index in range(25):
        write_text(run, author)
        log_lines(run, author, chance.randint(2, 40))
        if chance.random() < 0.3:
            with author.writing() as write:
                await run.aemit("fact", {"value": write("fact")})
        await asyncio.sleep(chance.uniform(0, 0.1))
        report_progress(run, author, index + 1, 25)


@job(on_end=anote_on_end)
async def streamer(run, seed):
    """Async, so a cancel or a lost lease interrupts it wherever it is."""
    author, chance = begin_attempt(run, "streamer", seed)
    await stream_text(run, author, chance)
    return announce_result(author)


@shared_task(ignore_result=True)
def claimer(task_id, seed):
    """A plain Celery task with `async with claim`. Nothing resends it, so its task needs a deadline."""

    async def run_claimed():
        entry_errors = (taskevents.Finished, taskevents.NotFound)
        try:
            async with taskevents.claim(task_id) as run:
                entry_errors = ()
                author, chance = begin_attempt(run, "claimer", seed)
                await stream_text(run, author, chance)
                await run.acomplete(announce_result(author))
        except entry_errors:
            pass  # The task ended or was deleted while its message was queued.

    async_to_sync(run_claimed)()


@job
def asker(run, seed):
    author, chance = begin_attempt(run, "asker", seed)
    answers = []
    for turn in range(2):
        write_text(run, author)
        log_lines(run, author, 30)
        answers.append(run.ask(f"question {turn}", timeout=2, default="nobody").value)
        # Raises Conflict if the answer changes, which hooks.py counts as a crash.
        run.emit("heard", {"value": answers[-1]}, id=f"heard {turn}")
    return finish(run, author, chance, answers=answers)


def charge(author, name, argument):
    """The side effect under `once`. Each call returns a different receipt."""
    receipt = secrets.token_hex(6)
    author.note("once_call", name=name, argument=argument, receipt=receipt)
    time.sleep(0.05)
    return receipt


def charge_once(run, author, name, argument):
    receipt = run.once(name, charge, author, name, argument)
    author.note("once_result", name=name, argument=argument, receipt=receipt)
    return receipt


async def acharge_once(run, author, name, argument):
    receipt = await run.aonce(name, charge, author, name, argument)
    author.note("once_result", name=name, argument=argument, receipt=receipt)
    return receipt


@job(on_end=note_on_end)
async def charger(run, seed):
    """Calls `once` alone and gathered, and runs again after an error or a wait."""
    author, chance = begin_attempt(run, "charger", seed)
    receipts = [await sync_to_async(charge_once)(run, author, "order", seed)]
    receipts += await asyncio.gather(*(acharge_once(run, author, f"fee {n}", n) for n in range(3)))
    inject_error(author, chance, 0.25)
    await run.aask("confirm", timeout=1)
    return announce_result(author, receipts=receipts)


@job
async def name_reuser(run, seed):
    """Gathers two `once` calls with one name. It must fail without a retry, though it catches the refusal."""
    author, _ = begin_attempt(run, "name_reuser", seed)

    async def charge_unless_refused(argument):
        try:
            await acharge_once(run, author, "fee", argument)
        except taskevents.InvalidPayload as refusal:
            refusal.is_expected = True  # The worker raises it again, and hooks.py must not count it.
            author.note("refused_name")

    await asyncio.gather(charge_unless_refused("first"), charge_unless_refused("second"))
    return announce_result(author)


@job
def catcher(run, seed):
    """Counts each error and continues, as a row importer does. A stop must pass through its handler."""
    author, chance = begin_attempt(run, "catcher", seed)
    error_count = 0
    for index in range(run.saved.get("next", 0), 20):
        try:
            if index == 10:
                run.ask("continue", timeout=1)
            log_lines(run, author, chance.randint(2, 40))
            with author.writing(run.guard()) as write:
                Row.objects.create(batch=write("row", number=index), number=index)
                run.checkpoint(next=index + 1)
            report_progress(run, author, index + 1, 20)
        except Exception as error:
            if is_outage(error):
                raise
            author.note("caught", error=repr(error))
            error_count += 1
        time.sleep(chance.uniform(0, 0.1))
    return finish(run, author, chance, error_count=error_count)


@job
def pricer(run, sku):
    author, chance = begin_attempt(run, "pricer", sku)
    write_mixed_events(run, author, chance, step_count=10)
    seed, index = map(int, sku.split("-"))
    price = Decimal(seed % 1000 * 100 + index * 10).scaleb(-2)
    finishing.set()
    return price if chance.random() < 0.5 else run.complete(price)


@job(on_end=note_on_end)
def mapper(run, seed):
    """Each attempt passes the items in another order."""
    author, chance = begin_attempt(run, "mapper", seed)
    skus = [f"{seed}-{(index + run.attempt) % 3}" for index in range(3)]
    prices = run.map("prices", pricer, skus)
    return finish(run, author, chance, prices=dict(zip(skus, map(repr, prices), strict=True)))


@job(on_end=note_on_end)
def waiter(run, argument):
    """Runs briefly, and then waits for an answer that nobody gives. Only a cancel or a failure ends it."""
    author, chance = begin_attempt(run, "waiter", argument)
    write_mixed_events(run, author, chance, step_count=5)
    run.ask("never answered")


@job
def branch(run, argument):
    """Completes and leaves a child. Every branch uses the same key, and must get a child of its own."""
    author, chance = begin_attempt(run, "branch", argument)
    if not run.saved:
        with run.guard():
            called_at = true_time()
            child = waiter.using(parent=run.id, key="waiter").enqueue(argument)
            note_enqueue(child, "waiter", argument, called_at, key="waiter", parent=run.id)
            run.checkpoint(enqueued=True)
    return finish(run, author, chance)


@job
def spawner(run, seed):
    """Gets cancelled while it has unfinished grandchildren under completed children."""
    author, chance = begin_attempt(run, "spawner", seed)
    run.map("branches", branch, [f"{seed}-{index}" for index in range(2)])
    run.ask(CANCEL_PROMPT, timeout=4)
    return finish(run, author, chance)


@job
def flood(run, seed):
    """More than a socket's window, and a snapshot too big for one frame."""
    author, chance = begin_attempt(run, "flood", seed)
    for _ in range(10):
        log_lines(run, author, 10, padding=" " * 8000)
        time.sleep(0.1)
    run.write("." * 540_000, stream="padding")
    return finish(run, author, chance)


@job(timeout=1.5)
def overrunner(run, seed):
    """Races its own timeout, so attempts are replaced while their workers are well."""
    return import_rows(run, "overrunner", seed)


@job(max_attempts=2, timeout=1)
def reporter(run, seed):
    """Races its timeout too, with only the writes that PostgreSQL takes in one statement."""
    author, chance = begin_attempt(run, "reporter", seed)
    for _ in range(chance.randint(15, 40)):
        log_lines(run, author, chance.randint(2, 10))
        emit_with_retries(run, author)
        time.sleep(0.03)
    return finish(run, author, chance)
