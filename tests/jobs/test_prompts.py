import asyncio
import threading

import pytest
from django.contrib.auth.models import Permission
from django.db import transaction

import taskevents
from taskevents.models import Prompt, Task
from taskevents.testing import WorkerLost, move_clock, run_jobs
from tests.core.reading import events, in_threads, state, types
from tests.jobs.inline import job
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]

DAY = 86_400


@taskevents.job(timeout=600)
def approval(run, **options):
    run.write("Ready. ")
    reply = run.ask("send", {"question": "Send?"}, **options)
    run.write("Sent.")
    return [reply.value, reply.by and reply.by.get_username(), reply.expired]


@pytest.fixture
def bob(django_user_model):
    return django_user_model.objects.create_user("bob")


def open_prompts(task):
    return {prompt["name"]: key for key, prompt in state(task)["prompts"].items()}


def post_answer(client, user, task, prompt, value=True):
    client.force_login(user)
    body = {"prompt": prompt, "value": value}
    return client.post(f"/tasks/{task.id}/answer/", body, "application/json")


def test_a_wait_of_days_holds_no_worker_and_uses_no_attempt(user):
    task = approval.using(owner=user).enqueue()
    assert run_jobs() == 1
    assert (Task.objects.get().holder, list(Task.objects.waiting_for(user))) == (None, [task])
    with move_clock(30 * DAY):
        assert (run_jobs(), state(task)["status"]) == (0, "waiting")
        taskevents.answer(task, "send", {"copies": 2}, by=user)
        assert run_jobs() == 1
    final = state(task)
    assert (final["result"], final["text"]) == ([{"copies": 2}, "alice", False], {"output": "Ready. Sent."})
    assert not Task.objects.waiting_for(user).exists()


def test_a_prompt_expires_to_its_default():
    task = approval.enqueue(timeout=DAY, default="no")
    run_jobs()
    with move_clock(DAY + 1):
        with pytest.raises(taskevents.Conflict, match="already expired"):
            taskevents.answer(task, "send", "yes")
        run_jobs()
    assert state(task)["result"] == ["no", None, True]


def test_bad_answers_change_nothing():
    task = approval.enqueue()
    with pytest.raises(taskevents.NotFound, match="no prompt 'send'"):
        taskevents.answer(task, "send", True)
    run_jobs()
    with pytest.raises(taskevents.InvalidPayload, match="of type object"):
        taskevents.answer(task, "send", object())
    taskevents.answer(task, f" {open_prompts(task)['send'].upper()} ", "first")
    with pytest.raises(taskevents.Conflict, match="already answered"):
        taskevents.answer(task, "send", "second")
    run_jobs()
    with pytest.raises(taskevents.Finished):
        taskevents.answer(task, "send", "third")
    assert (state(task)["result"][0], len(events(task, "task.answered"))) == ("first", 1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"to": "bob"}, "or a permission"),
        ({"to": []}, "nobody could answer"),
        ({"to": [None]}, "nobody could answer"),
        ({"to": 7}, "must be a saved user"),
        ({"timeout": 0}, "timeout must be"),
        ({"default": "x" * 200_000}, "124 KiB"),
    ],
)
def test_a_bad_question_opens_nothing(options, complaint):
    task = approval.enqueue(**options)
    with pytest.raises(taskevents.InvalidPayload, match=complaint):
        run_jobs()
    assert "asked" not in types(task)
    assert not Prompt.objects.exists()


def test_of_answers_at_once_one_wins():
    task = approval.enqueue()
    run_jobs()
    start = threading.Barrier(4)

    def answer(value):
        start.wait()
        try:
            taskevents.answer(task, "send", value)
        except taskevents.Conflict:
            return None
        return value

    (winner,) = filter(None, in_threads(*(lambda value=value: answer(value) for value in "abcd")))
    run_jobs()
    assert state(task)["result"][0] == winner


def test_only_assignees_answer_over_http(client, user, bob):
    @job
    def two_questions(run):
        run.pose("by permission", to="auth.change_group")
        run.ask("by name", to=[bob])
        return run.ask("by permission", to="auth.change_group").by.get_username()

    task = two_questions.using(owner=user).enqueue()
    run_jobs()
    assert not Task.objects.waiting_for(user).exists()
    assert post_answer(client, user, task, "by name").status_code == 403
    assert post_answer(client, bob, task, "by permission").status_code == 403
    assert [found["task"] for found in client.get("/tasks/?waiting_for_me=true").json()["results"]] == [
        str(task.id)
    ]
    assert post_answer(client, bob, task, "by name").status_code == 200
    assert post_answer(client, bob, task, "by name").json()["code"] == "conflict"
    user.user_permissions.add(Permission.objects.get(codename="change_group"))
    assert post_answer(client, user, task, "by permission").status_code == 200
    run_jobs()
    assert state(task)["result"] == "alice"


def test_posed_prompts_are_answered_in_any_order():
    @job
    def both(run):
        run.pose("legal")
        run.pose("finance")
        return [run.ask("legal").value, run.ask("finance").value]

    task = both.enqueue()
    run_jobs()
    taskevents.answer(task, "finance", 2)
    assert (run_jobs(), list(open_prompts(task))) == (0, ["legal"])
    taskevents.answer(task, "legal", 1)
    assert (run_jobs(), state(task)["result"]) == (1, [1, 2])


@pytest.mark.parametrize("style", ["gather", "group"])
def test_concurrent_questions_open_together(style):
    @job
    async def both(run):
        asks = [run.aask("legal"), run.aask("finance")]
        if style == "gather":
            return [reply.value for reply in await asyncio.gather(*asks)]
        async with asyncio.TaskGroup() as group:
            replies = [group.create_task(ask) for ask in asks]
        return [reply.result().value for reply in replies]

    task = both.enqueue()
    run_jobs()
    assert sorted(open_prompts(task)) == ["finance", "legal"]
    for name in ("finance", "legal"):
        taskevents.answer(task, name, name)
        run_jobs()
    assert state(task)["result"] == ["legal", "finance"]


def test_an_answer_is_reused_only_for_the_same_question():
    amounts = iter([40, 40, 4000, 4000])

    @job(max_attempts=2)
    def pay(run):
        reply = run.ask("pay", {"amount": next(amounts)})
        if run.attempt == 2:
            raise WorkerLost
        return reply.value

    task = pay.enqueue()
    run_jobs()
    taskevents.answer(task, "pay", "yes")
    run_jobs()
    assert [prompt["data"] for prompt in state(task)["prompts"].values()] == [{"amount": 4000}]
    taskevents.answer(task, "pay", "no")
    run_jobs()
    assert state(task)["result"] == "no"


def test_asking_in_a_loop_asks_again():
    @job
    def chat(run):
        said = []
        while (word := run.ask("next").value) != "stop":
            said.append(word)
        return said

    task = chat.enqueue()
    for word in ("a", "b", "stop"):
        run_jobs()
        taskevents.answer(task, "next", word)
    run_jobs()
    assert state(task)["result"] == ["a", "b"]


def test_a_loop_that_resumes_from_a_checkpoint_gets_no_stale_answer():
    @job
    def batches(run, numbered):
        for done in range(run.saved.get("done", 0), 3):
            answers = [*run.saved.get("answers", []), run.ask("go on", done if numbered else None).value]
            run.checkpoint(done=done + 1, answers=answers)
        return run.saved["answers"]

    task = batches.enqueue(numbered=True)
    for word in "abc":
        run_jobs()
        taskevents.answer(task, "go on", word)
    run_jobs()
    assert state(task)["result"] == ["a", "b", "c"]

    task = batches.enqueue(numbered=False)
    run_jobs()
    taskevents.answer(task, "go on", "a")
    with pytest.raises(taskevents.InvalidPayload, match="name or data"):
        run_jobs()


def test_an_answer_outlives_later_checkpoints():
    @job(max_attempts=2)
    def approved_import(run):
        reply = run.ask("start")
        if not run.saved:
            run.checkpoint(done=1)
            raise WorkerLost
        return reply.value

    task = approved_import.enqueue()
    run_jobs()
    taskevents.answer(task, "start", "yes")
    run_jobs()
    assert (state(task)["result"], len(events(task, "task.asked"))) == ("yes", 1)


def test_a_job_that_swallows_the_suspension_still_waits():
    @job
    def careless(run):
        try:
            return run.ask("send").value
        except Exception:
            return "assumed"

    task = careless.enqueue()
    run_jobs()
    assert state(task)["status"] == "waiting"


def test_an_answer_that_comes_while_the_job_unwinds_is_not_missed():
    @job
    def quick(run):
        try:
            return run.ask("send").value
        finally:
            if run.attempt == 1:
                taskevents.answer(run.id, "send", "early")

    task = quick.enqueue()
    run_jobs()
    assert state(task)["result"] == "early"


def test_a_question_inside_a_transaction_survives_its_rollback():
    @job
    def guarded(run):
        with run.guard():
            return run.ask("send").value

    task = guarded.enqueue()
    assert run_jobs() == 1
    taskevents.answer(task, "send", "yes")
    run_jobs()
    assert state(task)["result"] == "yes"


def test_cancelling_closes_the_prompt(user):
    task = approval.using(owner=user).enqueue()
    run_jobs()
    taskevents.cancel(task)
    assert (state(task)["status"], state(task)["prompts"]) == ("cancelled", {})
    assert not Task.objects.waiting_for(user).exists()


@pytest.mark.parametrize("respond", ["answer", "cancel"])
def test_a_bare_claim_blocks_until_someone_responds(respond):
    task = taskevents.create("export")

    def work():
        with taskevents.claim(task) as run:
            with pytest.raises(taskevents.TaskError, match="inside a transaction"), transaction.atomic():
                run.ask("send")
            run.complete(run.ask("send").value)

    def person():
        wait_for(lambda: state(task)["status"] == "waiting")
        taskevents.answer(task, "send", "yes") if respond == "answer" else taskevents.cancel(task)

    in_threads(work, person)
    expected = ("completed", "yes") if respond == "answer" else ("cancelled", None)
    assert (state(task)["status"], state(task)["result"], state(task)["attempt"]) == (*expected, 1)
