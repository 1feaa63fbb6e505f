"""A job that runs again from the top gets its own stored results, or a clear error."""

import asyncio
import threading
import uuid
from collections import OrderedDict
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import httpx
import pydantic
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import ValidationError
from django.db import transaction
from langchain_core.messages import HumanMessage

import taskevents
from taskevents.fingerprints import fingerprint_value
from taskevents.models import Event
from taskevents.testing import WorkerLost, move_clock, run_jobs
from tests.core.reading import events, in_threads, state
from tests.jobs.inline import job
from tests.site.models import Row
from tests.support.waiting import await_for

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


@taskevents.job
def get_price(run, sku):
    if sku == "unknown":
        raise taskevents.Failure("No such product.")
    return f"price of {sku}"


@taskevents.job
def echo(run, value):
    return value


@dataclass
class Product:
    sku: str


def read_failure(task):
    """The traceback of a task that failed with no retry."""
    assert (state(task)["status"], state(task)["retries"]) == ("failed", 0)
    return Event.objects.get(task=task, type="task.failed").diagnostics


def answer_and_resume(task, name="continue"):
    run_jobs()
    taskevents.answer(task, name, True)
    run_jobs(raise_errors=False)


def test_map_pairs_reordered_items_with_their_own_results():
    @job
    def list_prices(run):
        skus = ["apple", "pear", "unknown", "apple", "fig"][:: 1 if run.attempt == 1 else -1]
        try:
            run.map("prices", get_price, skus)
        except taskevents.ChildFailed as error:
            return [list(zip(skus, error.results, strict=True)), [skus[index] for index in error.failed]]

    task = list_prices.enqueue()
    run_jobs()
    pairs, failed_skus = state(task)["result"]
    assert pairs == [
        [sku, None if sku == "unknown" else f"price of {sku}"]
        for sku in ["fig", "apple", "unknown", "pear", "apple"]
    ]
    assert failed_skus == ["unknown"]


@pytest.mark.parametrize("later_items", [["a", "b", "c"], ["a"], ["a", "c"], ["a", "a"], []])
def test_map_refuses_other_items_without_a_retry(later_items):
    @job(max_attempts=3, backoff=0)
    def list_prices(run):
        return run.map("prices", get_price, ["a", "b"] if run.attempt == 1 else later_items)

    task = list_prices.enqueue()
    run_jobs(raise_errors=False)
    assert "run.once" in read_failure(task)


def test_map_refuses_another_job():
    @job
    def list_prices(run):
        return run.map("prices", get_price if run.attempt == 1 else echo, ["a"])

    task = list_prices.enqueue()
    run_jobs(raise_errors=False)
    assert "with the job tests.jobs.test_replay.get_price" in read_failure(task)


def test_map_returns_results_exactly():
    values = [
        Decimal("9.50"),
        {1: "a"},
        (1, 2),
        2**60,
        datetime(2027, 1, 1, 0, 0, 0, 123456, UTC),
        "9.50",
        None,
    ]
    results = []

    @job
    def collect(run):
        results.extend(run.map("values", echo, values))

    collect.enqueue()
    run_jobs()
    assert repr(results) == repr(values)


def test_map_names_a_result_that_it_cannot_return_exactly():
    @job
    def build_ordered(run, key):
        return OrderedDict({key: 1})

    @job
    def collect(run):
        return run.map("values", build_ordered, ["a"])

    task = collect.enqueue()
    run_jobs(raise_errors=False)
    assert "item 'a': The child's result is of type OrderedDict" in read_failure(task)


def test_gathered_once_calls_cannot_share_a_name():
    async def get_weather(city):
        await asyncio.sleep(0)
        return city

    @job(max_attempts=3, backoff=0)
    async def forecast(run):
        return await asyncio.gather(*(run.aonce("weather", get_weather, city) for city in ("Oslo", "Rome")))

    task = forecast.enqueue()
    run_jobs(raise_errors=False)
    assert "'weather' already" in read_failure(task)


def test_once_calls_in_threads_cannot_share_a_name():
    entered, refused = threading.Event(), threading.Event()

    def get_weather():
        entered.set()
        refused.wait(5)
        return "Oslo"

    def call_second():
        entered.wait(5)
        with pytest.raises(taskevents.InvalidPayload, match="'weather' already"):
            run.once("weather", get_weather)
        refused.set()

    with taskevents.claim(taskevents.create("forecast")) as run:
        assert in_threads(lambda: run.once("weather", get_weather), call_second)[0] == "Oslo"


def test_a_reused_name_is_not_retried_even_if_the_error_is_replaced():
    """The retry would start after the checkpoint, and take the first turn's result for the second."""

    @job(max_attempts=3, backoff=0)
    def loop(run):
        for turn in range(run.saved.get("turn", 0), 2):
            with suppress(taskevents.InvalidPayload):
                run.once("turn", int)
                run.checkpoint(turn=turn + 1)
                continue
            raise RuntimeError("The turn failed.")

    task = loop.enqueue()
    run_jobs(raise_errors=False)
    assert "The turn failed." in read_failure(task)


def test_a_question_repeated_after_a_checkpoint_is_not_retried():
    @job(max_attempts=3, backoff=0)
    def loop(run):
        for turn in range(run.saved.get("turn", 0), 2):
            run.ask("continue")
            run.checkpoint(turn=turn + 1)

    task = loop.enqueue()
    answer_and_resume(task)
    assert "before its checkpoint" in read_failure(task)


@pytest.mark.parametrize(
    "call",
    [
        lambda run, sku: run.once("first", str, sku),
        lambda run, sku: run.once("first", partial(str, object=sku)),
        lambda run, sku: run.once("first", lambda: sku),
        lambda run, sku: run.once("first", lambda row={"sku": sku}: row["sku"]),
        lambda run, sku: run.once("first", str, Product(sku)),
        lambda run, sku: run.once("first", str, [{"sku": {sku}}]),
        lambda run, sku: run.once("first", Row.objects.get_or_create(batch=sku)[0].__str__),
        lambda run, sku: run.once("first", {"apple": str, "pear": repr}[sku], 1),
    ],
)
def test_once_refuses_the_result_of_another_call(call):
    @job(max_attempts=3, backoff=0)
    def describe(run):
        call(run, "apple" if run.attempt == 1 else "pear")
        run.ask("continue")

    task = describe.enqueue()
    answer_and_resume(task)
    assert "An earlier attempt stored once('first')" in read_failure(task)


def test_once_accepts_equal_arguments_and_objects_that_are_not_data():
    calls = []

    def count(*args, **kwargs):
        calls.append(args)
        return len(calls)

    @job
    def describe(run):
        keys = ["a", "b"][:: 1 if run.attempt == 1 else -1]
        cycle = [run, object(), Row.objects.all(), Row(), dict.fromkeys(keys), set(keys), date(2027, 1, 1)]
        cycle.append(cycle)
        result = run.once("first", count, cycle, **dict.fromkeys(keys))
        run.ask("continue")
        return result

    task = describe.enqueue()
    answer_and_resume(task)
    assert (state(task)["result"], len(calls)) == (1, 1)


def test_once_may_be_tried_again_after_its_function_raises():
    with taskevents.claim(taskevents.create("work")) as run:
        with pytest.raises(ValueError, match="invalid literal"):
            run.once("parse", int, "x")
        assert run.once("parse", int, "7") == 7


@pytest.mark.parametrize("replaces_error", [False, True])
def test_an_unstorable_result_is_never_computed_again(replaces_error):
    charges = []

    def charge():
        charges.append(1)
        return OrderedDict(id=1)

    @job(max_attempts=3, backoff=0)
    def pay(run):
        try:
            run.once("charge", charge)
        except taskevents.InvalidPayload as error:
            raise RuntimeError(str(error)) if replaces_error else error from None

    task = pay.enqueue()
    run_jobs(raise_errors=False)
    assert (len(charges), state(task)["status"], state(task)["retries"]) == (1, "failed", 0)
    assert "of type OrderedDict" in Event.objects.get(type="task.failed").diagnostics


@pytest.mark.parametrize("open_transaction", [lambda run: run.guard(), lambda run: transaction.atomic()])
def test_once_is_refused_in_a_transaction_before_its_function_runs(open_transaction):
    charges = []

    @job(max_attempts=3, backoff=0)
    def pay(run):
        with open_transaction(run):
            run.once("charge", charges.append, 1)
            run.ask("continue")

    task = pay.enqueue()
    run_jobs(raise_errors=False)
    assert "inside guard() or atomic()" in read_failure(task)
    assert not charges


def test_a_wait_lets_a_gathered_once_store_its_result():
    charges = []

    @job
    async def pay(run):
        async def charge():
            charges.append(1)
            await asyncio.sleep(0.3)  # Longer than the wait takes to suspend the job.
            run.write("Charged.")

        await asyncio.gather(run.aonce("charge", charge), run.aask("continue"))

    task = pay.enqueue()
    answer_and_resume(task)
    assert (len(charges), state(task)["status"], state(task)["text"]) == (
        1,
        "completed",
        {"output": "Charged."},
    )


def test_a_question_inside_once_does_not_answer_the_same_question_outside():
    @job
    def ask_twice(run):
        first = run.once("first", lambda: run.ask("continue").value)
        return [first, run.ask("continue").value]

    task = ask_twice.enqueue()
    answer_and_resume(task)
    taskevents.answer(task, "continue", False)
    run_jobs()
    assert state(task)["result"] == [True, False]


@pytest.mark.parametrize("rolls_back", [False, True])
def test_text_in_nested_once_calls_is_shown_once_around_a_checkpoint(rolls_back):
    @job
    def speak(run):
        def run_inner():
            run.write("b")
            with transaction.atomic():
                run.checkpoint(done=True)
                transaction.set_rollback(rolls_back)
            run.write("c")

        def run_outer():
            run.write("a")
            run.once("inner", run_inner)

        run.once("outer", run_outer)
        run.ask("continue")

    task = speak.enqueue()
    answer_and_resume(task)
    assert state(task)["text"] == {"output": "abc"}


def test_once_records_only_its_own_runs_text():
    @job
    def speak(run):
        def run_other_task():
            with taskevents.claim(taskevents.create("other")) as other:
                other.write("Private to the other task.")

        run.once("other", run_other_task)
        run.ask("continue")

    task = speak.enqueue()
    answer_and_resume(task)
    assert state(task)["text"] == {}


@pytest.mark.parametrize("is_async", [False, True])
def test_saved_is_what_the_database_has_after_a_commit_hook_raises(is_async):
    def save_row():
        with pytest.raises(ZeroDivisionError), run.guard():
            transaction.on_commit(lambda: 1 / 0)
            run.checkpoint(done=1)

    async def save_and_read():
        await sync_to_async(save_row)()
        return run.saved

    with taskevents.claim(taskevents.create("work")) as run:
        assert (async_to_sync(save_and_read)() if is_async else save_row() or run.saved) == {"done": 1}


def test_backoff_counts_failures_only():
    @job(max_attempts=2)
    def interview(run):
        for number in range(8):
            run.ask(f"question {number}")
        raise RuntimeError

    task = interview.enqueue()
    for number in range(8):
        answer_and_resume(task, f"question {number}")
    delay = datetime.fromisoformat(state(task)["retry_at"]) - events(task, "task.retrying")[0].at
    assert 1.5 < delay.total_seconds() < 2.5


def count_chart_points(admin_client, task):
    charts = admin_client.get(f"/admin/taskevents/task/{task.id}/change/").context["metrics"]["charts"]
    return {chart["name"]: len(chart["line"].split()) for chart in charts}


def test_metrics_are_withdrawn_to_the_checkpoint(admin_client):
    resumed_with = []

    @job(max_attempts=2)
    def train(run):
        resumed_with.append(taskevents.snapshot(run.task).state["metrics"])
        for epoch in range(run.saved.get("epoch", 0) + 1, 121):
            run.metric(loss=1 / epoch)
            if epoch == 40:
                run.checkpoint(epoch=epoch)
            if epoch == 72 and run.attempt == 1:
                raise WorkerLost

    task = train.enqueue()
    run_jobs()
    assert resumed_with == [{}, {"loss": 1 / 40}]
    assert count_chart_points(admin_client, task) == {"loss": 120}


def test_metrics_inside_once_outlive_a_wait(admin_client):
    @job
    def train(run):
        for epoch in range(3):
            run.once(f"epoch {epoch}", run.metric, loss=epoch)
            run.metric(accuracy=epoch)
        run.ask("continue", timeout=60)

    task = train.enqueue()
    run_jobs()
    with move_clock(61):
        run_jobs()
    assert state(task)["metrics"] == {"loss": 2, "accuracy": 2}
    assert count_chart_points(admin_client, task) == {"loss": 3, "accuracy": 3}


def test_a_job_that_catches_a_reused_name_does_not_complete():
    @job(max_attempts=3, backoff=0)
    def send_mails(run):
        for customer in ("ann", "bob"):
            with suppress(Exception):
                run.once("mail", str, customer)

    task = send_mails.enqueue()
    run_jobs(raise_errors=False)
    assert "'mail' already" in read_failure(task)


class ProviderError(ConnectionError):
    def __init__(self, *, status):
        super().__init__()
        self.status, self.response = status, object()

    def __str__(self):
        return f"Status {self.status} in {type(self.response).__name__}"


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_handled_error_recurs_after_a_wait_and_the_function_does_not(has_checkpoint):
    charges, handled = [], []

    @job
    def pay(run):
        def charge(provider):
            charges.append(provider)
            run.write(f"{provider};")
            if len(charges) == 1:
                raise ProviderError(status=503)
            return provider

        try:
            receipt = run.once("primary", charge, "primary")
        except ProviderError as error:
            handled.append(error)
            receipt = run.once("fallback", charge, "fallback")
        if has_checkpoint:
            run.checkpoint(paid=True)
        run.ask("continue")
        run.ask("finish")
        return receipt

    task = pay.enqueue()
    answer_and_resume(task)
    answer_and_resume(task, "finish")
    assert (charges, state(task)["result"]) == (["primary", "fallback"], "fallback")
    assert state(task)["text"] == {"output": "primary;fallback;"}
    assert [(str(error), error.status) for error in handled] == [("Status 503 in object", 503)] * 3
    with pytest.raises(taskevents.InvalidPayload, match=r"ProviderError\.response\.headers"):
        _ = handled[-1].response.headers


@pytest.mark.parametrize("retries_in_attempt", [False, True])
def test_a_function_that_failed_before_a_wait_can_still_be_tried_again(retries_in_attempt):
    calls = []

    def fetch():
        calls.append(1)
        return 1 / (len(calls) - 1)

    @job(max_attempts=2, backoff=0)
    def work(run):
        try:
            return run.once("fetch", fetch)
        except ZeroDivisionError:
            run.ask("continue")
            if not retries_in_attempt:
                raise
        return run.once("fetch", fetch)

    task = work.enqueue()
    answer_and_resume(task)
    assert (state(task)["result"], len(calls)) == (1, 2)


def test_a_failing_async_job_lets_its_running_once_calls_store_their_results():
    charges = []

    async def charge(customer):
        charges.append(customer)
        await asyncio.sleep(0.3)  # Longer than the sibling takes to fail.

    @job(max_attempts=2, backoff=0)
    async def pay(run):
        async def charge_all():
            for customer in ("ann", "bob"):
                await run.aonce(customer, charge, customer)

        async def fail_first_attempt():
            await await_for(lambda: charges)
            return 1 / (run.attempt - 1)

        await asyncio.gather(charge_all(), fail_first_attempt())

    task = pay.enqueue()
    run_jobs(raise_errors=False)
    assert (charges, state(task)["status"]) == (["ann", "bob"], "completed")


@pytest.mark.parametrize("is_guarded", [False, True])
def test_identical_questions_about_a_changing_query_fail_the_task(is_guarded):
    Row.objects.bulk_create([Row(batch="new"), Row(batch="new")])

    @job
    def refund(run):
        for row in Row.objects.filter(batch="new").order_by("pk"):
            if run.ask("continue").value:
                with run.guard() if is_guarded else nullcontext():
                    Row.objects.filter(pk=row.pk).update(batch="refunded")

    task = refund.enqueue()
    answer_and_resume(task)
    if is_guarded:
        assert Row.objects.filter(batch="refunded").count() == 1
    else:
        answer_and_resume(task)
    assert "Put the item's key" in read_failure(task)


def test_identical_questions_cannot_be_gathered():
    @job
    async def approve(run):
        await asyncio.gather(run.aask("continue"), run.aask("continue"))

    task = approve.enqueue()
    run_jobs(raise_errors=False)
    assert "could be swapped" in read_failure(task)


@pytest.mark.parametrize("context", [nullcontext, transaction.atomic])
def test_a_coroutine_of_a_sync_job_can_read_the_task(context):
    async def get_name(run):
        return run.task.name

    with context(), taskevents.claim(taskevents.create("work")) as run:
        name = asyncio.run(get_name(run))
    assert name == "work"


def test_a_checkpoint_may_skip_the_repeat_of_a_question():
    @job
    def confirm_twice(run):
        run.ask("continue")
        if not run.saved:
            run.ask("continue")
            run.checkpoint(confirmed=True)
        run.ask("finish")

    task = confirm_twice.enqueue()
    for name in ("continue", "continue", "finish"):
        answer_and_resume(task, name)
    assert state(task)["status"] == "completed"


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    ("fail", "kind", "read"),
    [
        (lambda: pydantic.TypeAdapter(int).validate_python("x"), pydantic.ValidationError, str),
        (
            lambda: raise_error(ValidationError({"name": "Required."})),
            ValidationError,
            lambda e: e.message_dict,
        ),
        (
            lambda: httpx.Response(404, request=httpx.Request("GET", "http://localhost/")).raise_for_status(),
            httpx.HTTPStatusError,
            lambda error: error.response.status_code,
        ),
        (lambda: b"\xff".decode(), UnicodeDecodeError, lambda error: error.reason),
        (
            lambda: raise_error(FileNotFoundError(2, "No file", "a.csv")),
            OSError,
            lambda e: (e.errno, e.filename),
        ),
        (
            lambda: raise_error(ExceptionGroup("tools", [KeyError("a")])),
            ExceptionGroup,
            lambda error: error.subgroup(KeyError).exceptions[0].args,
        ),
    ],
)
def test_the_errors_of_common_libraries_recur_after_a_wait(fail, kind, read):
    calls, values = [], []

    @job
    def work(run):
        def call():
            calls.append(1)
            fail()

        try:
            run.once("call", call)
        except kind as error:
            values.append(read(error))
        run.ask("continue")

    task = work.enqueue()
    answer_and_resume(task)
    assert (state(task)["status"], len(calls), values) == ("completed", 1, [values[0]] * 2)


def test_an_error_of_a_local_class_recurs_after_a_wait():
    @job
    def work(run):
        class Declined(Exception): ...

        def decline():
            raise Declined

        with suppress(Declined):
            run.once("charge", decline)
        run.ask("continue")

    task = work.enqueue()
    answer_and_resume(task)
    assert state(task)["status"] == "completed"


def test_a_call_that_timed_out_before_a_wait_times_out_again():
    @job
    async def publish(run):
        async def call_primary():
            await asyncio.sleep(60 if run.attempt == 1 else 0)
            return "primary"

        try:
            async with asyncio.timeout(0.5):
                draft = await run.aonce("primary", call_primary)
        except TimeoutError:
            draft = await run.aonce("fallback", str, "fallback")
        await run.aask("continue")
        return draft

    task = publish.enqueue()
    answer_and_resume(task)
    assert state(task)["result"] == "fallback"


def test_a_function_that_appends_to_its_argument_is_not_skipped_silently():
    @job
    def chat(run):
        messages = ["question"]
        run.once("reply", lambda history: history.append("reply"), messages)
        run.ask("continue")
        return messages

    task = chat.enqueue()
    answer_and_resume(task)
    assert "Return the change" in read_failure(task)


@dataclass
class Message:
    content: str
    timestamp: datetime = field(default_factory=datetime.now)


@pytest.mark.parametrize("build", [Message, lambda content: HumanMessage(content, id=str(uuid.uuid4()))])
@pytest.mark.parametrize(("later_content", "status"), [("Hello", "completed"), ("Bye", "failed")])
def test_once_compares_messages_without_their_generated_ids_and_times(build, later_content, status):
    @job
    def chat(run):
        messages = [build("Hello" if run.attempt == 1 else later_content)]
        run.once("reply", lambda: len(messages))
        run.ask("continue")

    task = chat.enqueue()
    answer_and_resume(task)
    assert state(task)["status"] == status
    assert status == "completed" or "another value of variable messages" in read_failure(task)


def test_fingerprints_are_a_stored_format():
    value = [
        {"b": {2, 1}, "a": (Decimal("1.5"), None)},
        "é",
        b"\x00",
        date(2027, 1, 1),
        Product("x" * 300),
        1.0,
        True,
    ]
    assert fingerprint_value(value) == "e7ddcc9181aae7d1c9c19246f9fe3319"


def test_once_raises_its_functions_error_even_if_that_cannot_be_described():
    class Unprintable(Exception):
        def __str__(self):
            return self.missing_attribute

    with taskevents.claim(taskevents.create("work")) as run, pytest.raises(Unprintable):
        run.once("call", raise_error, Unprintable())
