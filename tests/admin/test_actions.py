"""What an operator can do, and who may see and do it."""

import json

import pytest
from django.db.models.signals import post_init
from django.test import Client

import taskevents
from taskevents import testing
from taskevents.admin import actions
from taskevents.models import Attempt, Event, Saved, Task
from tests.admin import jobs
from tests.admin.pages import LIST, finished, ids, listed, lose, parsed, story, texts, timeline

pytestmark = pytest.mark.django_db


def post(client, path, **data):
    return parsed(client.post(path, data, follow=True))


def bulk(client, action, tasks, **data):
    return post(client, LIST, action=action, _selected_action=ids(*tasks), **data)


def exported(client, task):
    return [json.loads(line) for line in client.get(f"{LIST}{task.id}/export/").getvalue().splitlines()]


def asking(owner, data="Go?"):
    task = jobs.asks.using(owner=owner).enqueue(data)
    testing.run_jobs()
    (prompt,) = taskevents.snapshot(task).state["prompts"]
    return task, f"{LIST}{task.id}/answer/{prompt}/"


def test_cancel_asks_and_force_cancel_ends(admin_client):
    task = taskevents.create("import")
    with taskevents.claim(task.id):
        parsed(admin_client.get(f"{LIST}{task.id}/cancel/?reason=By+a+link"))
        assert post(admin_client, f"{LIST}{task.id}/cancel/", reason="  ").select(".errorlist")
        assert not taskevents.snapshot(task).state["cancel_requested"]
        page = post(admin_client, f"{LIST}{task.id}/cancel/", reason=" Wrong file ")
        assert texts(page, "h1 .te-status") == ["Cancelling"]
        assert texts(page, "#e3 summary > span") == ["Wrong file by admin"]
        page = post(admin_client, f"{LIST}{task.id}/force_cancel/", reason="It hangs")
        assert texts(page, "h1 .te-status") == ["Cancelled"]
        assert texts(page, "#e4 summary > span") == ["It hangs by admin"]
    page = post(admin_client, f"{LIST}{task.id}/force_cancel/", reason="Twice")
    assert texts(page, ".messagelist li") == ["1 task was left alone. It has already ended."]


def test_run_again_makes_one_linked_task(admin_client, get):
    old = jobs.double.enqueue(4)
    testing.run_jobs()
    for _ in range(2):
        page = post(admin_client, f"{LIST}{old.id}/again/", reason="The rates changed")
    new = Task.objects.get(retry_of=old)
    assert texts(page, "#e1 summary > span") == ["Queued by admin The rates changed"]
    assert f"Repeats {old}" in texts(page, ".te-facts div")
    assert f"Run again as {new}" in texts(get(timeline(old)), ".te-facts div")
    testing.run_jobs()
    assert taskevents.snapshot(new).state["result"] == 8


@pytest.mark.parametrize(
    ("data", "typed", "value"),
    [("Go?", "false", False), ({"input": "text"}, "true", "true"), ({"choices": ["a", None]}, "null", None)],
)
def test_answering(admin_client, admin_user, data, typed, value):
    task, path = asking(admin_user, data)
    assert post(admin_client, path, value="", reason="Why not").select(".errorlist")
    post(admin_client, path, value=typed, reason="Why not")
    late = post(admin_client, path, value=typed, reason="Again")
    assert texts(late, ".messagelist li") == ["That question is no longer open."]
    testing.run_jobs()
    state = taskevents.snapshot(task).state
    assert (state["status"], state["result"]) == ("completed", value)


def test_only_the_one_who_was_asked_may_answer(admin_client, get, user):
    task, path = asking(user)
    assert "Someone else has to answer this." in get(timeline(task)).get_text()
    assert admin_client.post(path, {"value": "true", "reason": "I am root"}).status_code == 403


def test_bulk_actions_say_what_they_left_alone(admin_client):
    job, bare = jobs.double.enqueue(1), finished()
    assert bulk(admin_client, "cancel_selected", [job, bare], index=0).select(".te-confirm")
    assert taskevents.snapshot(job).state["status"] == "pending"
    assert texts(bulk(admin_client, "cancel_selected", [job, bare], reason="Stop"), ".messagelist li") == [
        "Cancel: done for 1 task.",
        "1 task was left alone. It has already ended, or is being cancelled.",
    ]
    assert texts(bulk(admin_client, "run_selected_again", [job, bare], reason="Go"), ".messagelist li") == [
        "Run again: done for 1 task.",
        "1 task was left alone. Only a job that has ended can be run again.",
    ]
    assert Task.objects.active().get().retry_of == job


@pytest.mark.parametrize("action", ["cancel_selected", "delete_selected"])
def test_select_all_has_a_limit(admin_client, monkeypatch, action):
    monkeypatch.setattr(actions, "MOST_AT_ONCE", 2)
    tasks = [taskevents.create("import") for _ in range(3)]
    page = bulk(admin_client, action, tasks[:1], select_across=1, reason="All", post="yes")
    assert "at most 2 tasks" in texts(page, ".messagelist li")[0]
    assert Task.objects.active().count() == 3


@pytest.mark.parametrize("deleted", ["task", "selection", "owner"])
@pytest.mark.every_database
def test_deleting_takes_everything_and_loads_no_event(admin_client, user, deleted):
    task, kept, loaded = story(user), finished(), []

    def note(instance, **_):
        loaded.append(instance)

    post_init.connect(note, sender=Event)
    try:
        if deleted == "selection":
            bulk(admin_client, "delete_selected", [task], post="yes")
        else:
            path = f"{LIST}{task.id}/delete/" if deleted == "task" else f"/admin/auth/user/{user.pk}/delete/"
            warning = parsed(admin_client.get(path)).get_text()
            assert deleted == "owner" or (f"Events: {task.head}" in warning and "Child tasks: 2" in warning)
            post(admin_client, path, post="yes")
    finally:
        post_init.disconnect(note, sender=Event)
    assert not loaded
    assert list(Task.objects.all()) == [kept]
    assert not any(model.objects.exclude(task=kept).exists() for model in (Event, Attempt, Saved))


@pytest.mark.every_database
def test_the_export_has_every_event_and_names_each_gap(admin_client, user):
    task = story(user)
    events = [event.as_dict() for event in taskevents.replay(task)]
    lose(task, 1, 2, task.head)
    header, first, *middle, last = exported(admin_client, task)
    assert (header["task"], header["head"], header["state"]) == (str(task.id), task.head, task.state)
    assert first == {"gap": "missing", "first": 1, "last": 2}
    assert last == {"gap": "missing", "first": task.head, "last": task.head}
    assert [line.pop("by") for line in middle if "by" in line] == ["alice"]
    assert [line.pop("diagnostics").split()[-1] for line in middle if "diagnostics" in line] == ["dropped."]
    assert middle == events[2:-1]


def reads(task):
    own = [f"{task.id}/{view}/" for view in ("change", "export", "gaps", "history")]
    return [LIST + path for path in ("", "dashboard/", f"cells/?id={task.id}", *own)]


def writes(task):
    return [f"{LIST}{task.id}/{view}/" for view in ("cancel", "force_cancel", "again", "delete", "change")]


def assert_changes_nothing(client, task):
    before = list(Task.objects.order_by("pk").values())
    for path in writes(task):
        assert client.post(path, {"reason": "x", "post": "yes", "name": "x"}).status_code in (
            302,
            403,
            404,
            405,
        )
    for action in ("cancel_selected", "run_selected_again", "delete_selected"):
        client.post(LIST, {"action": action, "_selected_action": task.id, "reason": "x", "post": "yes"})
    assert list(Task.objects.order_by("pk").values()) == before


def test_staff_without_permission_see_and_change_nothing(client, staff):
    task, answer = asking(staff())
    assert {client.get(path).status_code for path in [*reads(task), answer]} == {403}
    assert_changes_nothing(client, task)
    client.logout()
    assert all(
        "/admin/login/" in client.get(path)["Location"] for path in [*reads(task), *writes(task), answer]
    )


def test_a_reader_gets_no_buttons_and_no_tracebacks(client, staff):
    failed = jobs.broken.enqueue()
    testing.run_jobs(raise_errors=False)
    queued = jobs.double.enqueue(1)
    staff("view_task")
    for path in [*reads(failed), timeline(failed, "?seq=4"), timeline(failed, "?errors_only=on")]:
        response = client.get(path)
        assert response.status_code == 200 and b"hunter2" not in response.getvalue()
    assert not parsed(client.get(timeline(failed, "?q=hunter2"))).select(".te-event")
    assert client.get(f"{LIST}?events__diagnostics__contains=hunter2").status_code == 400
    for task in (failed, queued):
        assert texts(parsed(client.get(timeline(task))), "#summary .te-button") == ["Export"]
        assert_changes_nothing(client, task)
    staff("view_task", "view_diagnostics")
    assert len(parsed(client.get(timeline(failed, "?q=hunter2"))).select(".te-event")) == 2
    assert "hunter2" in exported(client, failed)[-1]["diagnostics"]


def test_the_sites_policy_binds_a_superuser_too(admin_client, get, settings):
    settings.TASKEVENTS = {"POLICY": "tests.admin.site.OneTenant"}
    theirs = taskevents.create("their-secret", scope="theirs")
    ours = taskevents.create("protected", scope="ours", parent=theirs)
    finished("their-secret", scope="theirs", parent=ours)
    for path in [*reads(theirs), *reads(ours)]:
        assert b"their-secret" not in admin_client.get(path, follow=True).getvalue(), path
    assert listed(get(LIST)) == ids(ours)
    assert texts(get(f"{LIST}dashboard/"), ".te-tiles b") == ["0", "0", "1", "0"]
    assert_changes_nothing(admin_client, theirs)
    assert admin_client.post(f"{LIST}{ours.id}/cancel/", {"reason": "x"}).status_code == 403


def test_actions_need_the_csrf_token_and_nothing_can_be_added(admin_user):
    client, task = Client(enforce_csrf_checks=True), taskevents.create("import")
    client.force_login(admin_user)
    assert client.get(f"{LIST}add/").status_code == 403
    assert_changes_nothing(client, task)
