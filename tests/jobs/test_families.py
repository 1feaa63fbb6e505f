"""Cancelling a family, and deleting the user who owns it."""

import pytest
from django.contrib.auth import get_user_model

import taskevents
from taskevents.jobs.delivery import deliver
from taskevents.models import Task
from taskevents.testing import move_clock, run_jobs
from tests.core.reading import events, state
from tests.jobs.inline import job
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


@taskevents.job
def echo(run, value):
    return value


@taskevents.job
def echo_all(run, values):
    return run.map("values", echo, values)


@pytest.fixture
def other_user(django_user_model):
    return django_user_model.objects.create_user("bob")


def create_chain(length):
    chain = [taskevents.create("work")]
    while len(chain) < length:
        chain.append(taskevents.create("work", parent=chain[-1]))
    return chain


def test_a_cancelled_parent_shows_no_count_that_will_change():
    parent = echo_all.enqueue([1, 2, 3])
    run_jobs(limit=2)
    with taskevents.claim(parent.children.get(position=1)):
        taskevents.cancel(parent)
    assert sorted(parent.children.values_list("status", flat=True)) == ["cancelled", "completed", "completed"]
    assert (state(parent)["children"], events(parent)[-1].type) == ({}, "task.cancelled")


def test_a_parent_that_completes_first_shows_no_count_that_will_change():
    parent, _ = create_chain(2)
    with taskevents.claim(parent):
        assert state(parent)["children"] == {"pending": 1}
    assert state(parent)["children"] == {}


def test_a_cancel_passes_through_a_child_that_has_ended():
    root, child, grandchild = create_chain(3)
    with taskevents.claim(child):
        pass
    taskevents.cancel(root)
    assert (state(child)["status"], state(grandchild)["status"]) == ("completed", "cancelled")


def test_a_cancel_reaches_300_generations(caplog):
    taskevents.cancel(create_chain(300)[0])
    wait_for(lambda: not Task.objects.exclude(status="cancelled", due_at=None).exists(), timeout=60)
    assert not caplog.records


def test_a_reader_settles_300_generations(caplog):
    chain = create_chain(300)
    last = taskevents.create("work", parent=chain[-1], deadline=10)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("taskevents.clock.offset", 30)
        taskevents.snapshot(chain[0])
    assert (Task.objects.get(pk=last.pk).status, caplog.records) == ("failed", [])


@pytest.mark.parametrize("on_end", [None, print])
def test_deleting_a_user_keeps_another_users_child(user, other_user, on_end):
    @job(on_end=on_end)
    def work(run): ...

    parent = work.using(owner=user).enqueue()
    child = taskevents.create("child", parent=parent, owner=other_user)
    taskevents.create("grandchild", parent=child, owner=user)
    user.delete()
    run_jobs()
    wait_for(lambda: list(Task.objects.all()) == [child])
    assert (state(child)["status"], Task.objects.get().parent_id) == ("pending", None)


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_job_may_delete_its_owner(user, is_guarded):
    endings = []

    @job(on_end=lambda task: endings.append((task.state["result"], task.owner)))
    def delete_account(run):
        run.ask("confirm")
        users = get_user_model().objects.all()
        if is_guarded:
            with run.guard():
                users.delete()
        else:
            users.delete()
        return run.map("files", echo, ["a", "b"])

    task = delete_account.using(owner=user).enqueue()
    run_jobs()
    taskevents.answer(task, "confirm", True)
    run_jobs()
    assert endings == [(["a", "b"], None)]
    assert not get_user_model().objects.exists()
    assert not Task.objects.exists()


def test_a_child_may_delete_the_owner_of_its_family(user):
    results = []

    @job
    def delete_part(run, part):
        if part == "account":
            get_user_model().objects.all().delete()
        return part

    @job
    def delete_account(run):
        results.extend(run.map("parts", delete_part, ["account", "files"]))

    delete_account.using(owner=user).enqueue()
    run_jobs()
    assert (results, Task.objects.count()) == (["account", "files"], 0)


def test_deleting_a_user_still_runs_pending_hooks(user):
    endings = []

    @job(on_end=lambda task: endings.append(task.status))
    def work(run): ...

    completed, _ = (work.using(owner=user).enqueue() for _ in range(2))
    echo.using(owner=user).enqueue(1)
    deliver(str(completed.id))
    user.delete()
    assert Task.objects.count() == 2
    run_jobs()
    assert (sorted(endings), Task.objects.count()) == (["cancelled", "completed"], 0)


def test_the_sweep_deletes_a_task_whose_deletion_was_lost(user):
    task = taskevents.create("work")
    taskevents.cancel(task)
    Task.objects.update(former_owner="7")
    with move_clock(0):
        assert not Task.objects.exists()


def test_a_parent_stops_waiting_for_a_child_whose_deletion_was_not_reported(monkeypatch):
    parent = echo_all.enqueue([1, 2])
    run_jobs(limit=2)
    monkeypatch.setattr("taskevents.log.deletion._tell_others", lambda *args: None)
    parent.children.active().delete()
    with move_clock(30):
        run_jobs()
    assert state(parent)["error"]["message"] == "1 of 2 parts of values did not complete."
