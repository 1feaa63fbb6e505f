"""Defining, enqueueing, retrying and ending jobs."""

import asyncio
import datetime
import decimal
import sys
import time
import uuid

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

import taskevents
from taskevents.jobs.delivery import deliver
from taskevents.models import Event, Saved, Task
from taskevents.signals import task_ended, task_started
from taskevents.testing import WorkerLost, lose_worker, move_clock, run_jobs
from tests.core.reading import elsewhere, events, state, types
from tests.jobs.inline import job
from tests.site.models import Row

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


@taskevents.job
def add(run, a, b=1):
    return a + b


@taskevents.job(max_attempts=3, backoff=(100, 150))
def always_fails(run):
    raise OSError("password=hunter2")


def test_a_job_runs_once_however_often_it_is_delivered(user):
    @job
    def save(run):
        Row.objects.create()
        deliver(str(run.id))
        return "saved"

    task = save.using(owner=user).enqueue()
    deliver(str(task.id))
    deliver(str(task.id))
    deliver(str(uuid.uuid4()))
    assert (task.name, task.owner, state(task)["result"]) == ("save", user, "saved")
    assert types(task) == ["created", "started", "completed"]
    assert Row.objects.count() == 1


def test_arguments_come_back_exactly_and_stay_private():
    given = [(1, 2), {3: b"\0"}, uuid.uuid4(), decimal.Decimal("1.10"), datetime.date(2027, 1, 2), "secret"]
    seen = []

    @job
    def look(run, *args, self):
        seen.extend([*args, self])

    task = look.enqueue(*given, self=2**70)
    run_jobs()
    assert seen == [*given, 2**70]
    assert not any("secret" in event.body for event in events(task))


def test_an_async_job_is_enqueued_from_async_code():
    @job
    async def fetch(run, number):
        await run.aupdate(name=run.task.name)
        return number * 2

    task = async_to_sync(fetch.aenqueue)(21)
    run_jobs()
    assert (state(task)["result"], state(task)["data"]) == (42, {"name": "fetch"})


def test_a_key_makes_enqueueing_idempotent():
    first, again = add.using(key="k").enqueue(1), add.using(key="k").enqueue(5)
    assert (first.is_new, again.is_new, again.id) == (True, False, first.id)
    assert run_jobs() == 1
    assert add.using(key="k").enqueue(5).is_new


def test_bad_arguments_leave_nothing_behind(user):
    for enqueue, error, complaint in [
        (lambda: add.enqueue(), taskevents.BadArguments, "missing a required argument: 'a'"),
        (lambda: add.enqueue(1, c=2), taskevents.BadArguments, "unexpected keyword argument 'c'"),
        (lambda: add.enqueue(1, b=[user]), taskevents.InvalidPayload, r"\['b'\]\[0\].*its primary key"),
        (lambda: add.enqueue("x" * 9_000_000), taskevents.InvalidPayload, "too big"),
        (lambda: add.using(onwer=user), TypeError, "no option 'onwer'"),
        (lambda: add.using(owner=user.pk).enqueue(1), taskevents.InvalidPayload, "owner must be"),
        (lambda: add.using(max_attempts=0).enqueue(1), taskevents.InvalidPayload, "max_attempts"),
        (lambda: add.using(timeout="5").enqueue(1), taskevents.InvalidPayload, "timeout"),
        (lambda: add.using(parent=uuid.uuid4()).enqueue(1), taskevents.NotFound, "no task"),
    ]:
        with pytest.raises(error, match=complaint):
            enqueue()
    assert not (Task.objects.exists() or Event.objects.exists() or Saved.objects.exists())


def test_bad_definitions_are_refused_at_import():
    def nested(run):
        pass

    def generates(run):
        yield

    def takes_nothing():
        pass

    for define, complaint in [
        (lambda: taskevents.job(nested), "top level"),
        (lambda: taskevents.job("import"), "takes a function"),
        (lambda: job(generates), "is a generator"),
        (lambda: job(takes_nothing), "must take `run`"),
        (lambda: taskevents.job(retries=3), "no option 'retries'"),
        (lambda: taskevents.job(retry_on="OSError"), "retry_on must be"),
        (lambda: taskevents.job(backoff=-1), "backoff must be"),
        (lambda: taskevents.job(on_end="app.clean_up"), "on_end must be"),
    ]:
        with pytest.raises((TypeError, taskevents.InvalidPayload), match=complaint):
            define()


def test_a_backend_that_is_not_installed_is_named(configure, monkeypatch):
    configure(TASKEVENTS={"BACKEND": "rq"})
    monkeypatch.delitem(sys.modules, "taskevents.jobs.on_rq", raising=False)
    monkeypatch.setitem(sys.modules, "django_rq", None)
    with pytest.raises(ImproperlyConfigured, match=r"needs django_rq.*django-taskevents\[rq\]"):
        add.enqueue(1)
    assert not Task.objects.exists()


@pytest.mark.parametrize("path", [f"{__name__}.renamed", "no.such.module"])
def test_an_unknown_job_waits_for_a_newer_worker_and_then_fails(path):
    task = add.using(max_attempts=2).enqueue(1)
    Task.objects.update(job=path)
    with pytest.raises(taskevents.NotFound, match=f"no job {path}"):
        run_jobs()
    assert datetime.datetime.fromisoformat(state(task)["retry_at"]) > events(task)[1].at + datetime.timedelta(
        seconds=1
    )
    with move_clock(3):
        run_jobs(raise_errors=False)
    assert state(task)["status"] == "failed"
    assert f"no job {path}" in Event.objects.get(type="task.failed").diagnostics


def test_retries_back_off_and_then_fail():
    task = always_fails.enqueue()
    assert run_jobs(raise_errors=False) == 1
    deliver(str(task.id))  # Too early.
    with move_clock(60):
        assert run_jobs() == 0
        with move_clock(51):
            assert run_jobs(raise_errors=False) == 1
            with move_clock(115):
                assert run_jobs() == 0
            with move_clock(151), pytest.raises(OSError, match="hunter2"):
                run_jobs()
    assert types(task) == ["created", *["started", "retrying"] * 2, "started", "failed"]
    assert state(task)["error"] == {"code": "error", "message": "Something went wrong."}
    assert not any("hunter2" in event.body for event in events(task))


@pytest.mark.parametrize(
    ("error", "attempts", "message"),
    [
        (OSError(), 3, "Something went wrong."),
        (ExceptionGroup("", [KeyError(), OSError()]), 3, "Something went wrong."),
        (KeyError(), 1, "Something went wrong."),
        (taskevents.Failure("No such file"), 1, "No such file"),
        (ExceptionGroup("", [OSError(), taskevents.Failure("No such file")]), 1, "No such file"),
    ],
)
def test_what_is_retried(error, attempts, message):
    @job(max_attempts=3, retry_on=OSError, backoff=0)
    def fails(run):
        raise error

    task = fails.enqueue()
    run_jobs(raise_errors=False)
    assert (state(task)["attempt"], state(task)["error"]["message"]) == (attempts, message)


def test_retry_uses_no_attempt_and_is_no_error():
    @job
    async def poll(run):
        async def not_yet():
            raise taskevents.Retry(after=datetime.timedelta(minutes=5))

        if run.attempt == 1:
            await not_yet()
        async with asyncio.TaskGroup() as group:
            if run.attempt == 2:
                group.create_task(not_yet())

    task = poll.enqueue()
    assert run_jobs() == 1
    with move_clock(301):
        assert run_jobs() == 1
        with move_clock(301):
            assert run_jobs() == 1
    assert (state(task)["status"], state(task)["attempt"]) == ("completed", 3)


def test_a_result_that_cannot_be_stored_does_not_repeat_the_work():
    @job(max_attempts=3, backoff=0)
    def save(run):
        return Row.objects.create()

    task = save.enqueue()
    with pytest.raises(taskevents.InvalidPayload, match="result is of type Row"):
        run_jobs()
    assert (state(task)["status"], run_jobs()) == ("failed", 0)


def test_a_retried_attempts_half_answer_is_withdrawn():
    """Field report: an attempt streams half an answer, fails and is retried."""

    @job(max_attempts=2, backoff=0)
    def answer(run):
        run.progress(run.attempt, 2)
        with run.step("think"):
            run.write("The first half" if run.attempt == 1 else "A whole answer", stream="answer")
            if run.attempt == 1:
                raise ConnectionError

    task = answer.enqueue()
    run_jobs(raise_errors=False)
    assert state(task)["text"] == {"answer": "A whole answer"}
    assert events(task, "task.withdrawn")[0].as_dict()["set"] == {"progress": None, "text": {}}
    assert "The first half" in events(task, "task.text")[0].body


def test_output_up_to_the_checkpoint_stays():
    @job(max_attempts=9)
    def spell(run):
        for done in range(run.saved.get("done", 0), 3):
            run.write("\U0001f600\u00e9z"[done])
            if done == run.attempt:
                raise WorkerLost
            run.checkpoint(done=done + 1)

    task = spell.enqueue()
    assert run_jobs() == 3
    assert state(task)["text"] == {"output": "\U0001f600\u00e9z"}


def test_once_skips_the_call_and_shows_its_text_once():
    calls = []

    def think(run, word):
        calls.append(word)
        run.write(f"{word} ")
        return (word, 1)

    @job(max_attempts=3)
    def agent(run):
        first = run.once("first", think, run, "one")
        if run.attempt == 2:
            run.checkpoint()
        second = run.once("second", think, run, word="two")
        if run.attempt < 3:
            run.write("lost")
            raise WorkerLost
        return first == ("one", 1) and second == ("two", 1)

    task = agent.enqueue()
    run_jobs()
    assert calls == ["one", "two"]
    assert (state(task)["result"], state(task)["text"]) == (True, {"output": "one two "})


def test_nested_once_calls_show_their_text_once():
    def inner(run):
        run.write("inner ")

    def outer(run):
        run.write("outer ")
        run.once("inner", inner, run)
        if run.attempt == 1:
            raise WorkerLost

    @job(max_attempts=3)
    async def agent(run):
        await run.aonce("outer", outer, run)
        if run.attempt == 2:
            raise WorkerLost

    task = agent.enqueue()
    assert run_jobs() == 3
    assert state(task)["text"] == {"output": "outer inner "}


def test_a_timeout_stops_each_attempt():
    @job(timeout=0.1, max_attempts=2)
    def slow(run):
        while True:
            run.progress(1)
            time.sleep(0.01)

    task = slow.enqueue()
    assert run_jobs() == 2
    assert (state(task)["status"], state(task)["error"]["code"]) == ("failed", "timeout")


def test_a_deadline_interrupts_an_await():
    @job(deadline=1000, max_attempts=2)
    async def slow(run):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("taskevents.clock.offset", 1001)
            await asyncio.Event().wait()

    task = slow.using(lease=5000).enqueue()
    assert run_jobs() == 1
    assert state(task)["error"]["code"] == "deadline_exceeded"


def test_a_job_that_no_worker_takes_ends_at_its_deadline():
    task = add.using(deadline=datetime.timedelta(hours=1)).enqueue(1)
    with move_clock(3601):
        assert run_jobs() == 0
    assert (state(task)["attempt"], state(task)["error"]["code"]) == (0, "deadline_exceeded")


def cancel_soon(run):
    return asyncio.to_thread(elsewhere, lambda: taskevents.cancel(run.id))


def test_a_cancel_interrupts_an_await_and_lets_the_job_tidy_up():
    @job(max_attempts=3)
    async def wait(run):
        try:
            await cancel_soon(run)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.3)
            run.log("Tidied up")

    task = wait.enqueue()
    run_jobs()
    assert types(task) == ["created", "started", "cancel_requested", "log", "cancelled"]


def test_a_swallowed_interruption_is_still_a_cancel():
    @job
    async def stubborn(run):
        try:
            await cancel_soon(run)
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "done"

    task = stubborn.enqueue()
    run_jobs()
    assert (state(task)["status"], state(task)["result"]) == ("cancelled", None)


@pytest.mark.parametrize("others", [[], [OSError("also")]])
def test_cancelled_inside_an_exception_group_is_a_cancel(others):
    @job(max_attempts=3)
    def grouped(run):
        taskevents.cancel(run.id)
        try:
            run.check()
        except taskevents.Cancelled as error:
            raise BaseExceptionGroup("outer", [BaseExceptionGroup("inner", [error]), *others]) from None

    task = grouped.enqueue()
    run_jobs(raise_errors=not others)
    assert types(task) == ["created", "started", "cancel_requested", "cancelled"]


def test_a_queued_job_that_is_cancelled_never_runs():
    task = add.enqueue(1)
    taskevents.cancel(task)
    deliver(str(task.id))
    assert types(task) == ["created", "cancelled"]


def test_on_end_runs_once_after_every_kind_of_ending():
    ended = []

    async def note(task):
        ended.append((task.name, task.status))

    @job(on_end=note)
    def work(run, fail=False):
        if fail:
            raise taskevents.Failure("No")

    tasks = [work.using(name="done").enqueue(), work.using(name="failed").enqueue(True)]
    tasks.append(work.using(name="late", deadline=5).enqueue())
    taskevents.cancel(work.using(name="cancelled").enqueue())
    with taskevents.claim(lost := work.using(name="lost").enqueue()):
        lose_worker(lost)
    assert ended == []  # Only a worker calls it.
    with move_clock(6):
        run_jobs()
    for task in tasks:
        deliver(str(task.id))
    assert sorted(ended) == [
        ("cancelled", "cancelled"),
        ("done", "completed"),
        ("failed", "failed"),
        ("late", "failed"),
        ("lost", "failed"),
    ]
    assert not Task.objects.filter(due_at__isnull=False).exists()


def test_a_failing_on_end_is_tried_ten_times(monkeypatch):
    calls = []

    @job(on_end=lambda task: calls.append(task) or 1 / 0)
    def work(run):
        pass

    task = work.enqueue()
    for day in range(12):
        with move_clock(day * 86_400):
            run_jobs(raise_errors=False)
    assert (len(calls), state(task)["status"]) == (10, "completed")


def test_retry_makes_one_new_linked_task(user):
    old = add.using(owner=user, scope="acme", subject=user, deadline=600).enqueue(2, b=3)
    with pytest.raises(taskevents.TaskError, match="still pending"):
        taskevents.retry(old)
    taskevents.cancel(old)
    new = taskevents.retry(old.id, by=user)
    assert (new.is_new, taskevents.retry(old).id) == (True, new.id)
    run_jobs()
    assert (new.retry_of, new.owner, new.scope, new.subject) == (old, user, "acme", user)
    assert (new.deadline - new.created_at).total_seconds() == pytest.approx(600, abs=0.01)
    assert (state(new)["result"], state(old)["status"]) == (5, "cancelled")
    with pytest.raises(taskevents.NotFound):
        taskevents.retry(uuid.uuid4())


def test_signals_come_after_the_commit_and_cannot_fail_the_job(caplog):
    heard = []

    def listen(signal, task, **_):
        heard.append((signal, task.status, elsewhere(lambda: Task.objects.get().status)))
        raise RuntimeError("A receiver's bug")

    for signal in (task_started, task_ended):
        signal.connect(listen)
    try:
        task = add.enqueue(1)
        with transaction.atomic():
            taskevents.cancel(task)
            transaction.set_rollback(True)
        run_jobs()
    finally:
        for signal in (task_started, task_ended):
            signal.disconnect(listen)
    assert heard == [(task_started, "running", "running"), (task_ended, "completed", "completed")]
    assert "A receiver's bug" in caplog.text
