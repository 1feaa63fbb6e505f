"""Who may answer a prompt, with what, and what they see afterwards."""

from decimal import Decimal

import pytest
from django.contrib.auth.models import Permission

import taskevents
from taskevents.models import Task
from taskevents.testing import move_clock, run_jobs
from tests.core.reading import state
from tests.jobs.inline import job

pytestmark = [pytest.mark.every_database, pytest.mark.usefixtures("held")]


@pytest.fixture
def approver(django_user_model, client):
    client.force_login(approver := django_user_model.objects.create_user("bob"))
    return approver


def start_asking(data=None, **options):
    """A waiting task, and the list that will get the reply's value."""
    values = []

    @job
    def ask(run):
        values.append(run.ask("approve", data, **options).value)
        return "confidential"

    task = ask.enqueue()
    run_jobs()
    return task, values


def post_answer(client, task, value):
    return client.post(f"/tasks/{task.id}/answer/", {"prompt": "approve", "value": value}, "application/json")


def read_everywhere(client, task):
    """The body of each HTTP response that could show the task."""
    paths = ("", "events/", "rights/", "stream/")
    bodies = [client.get(f"/tasks/{task.id}/{path}").json() for path in paths]
    poll = client.post("/tasks/poll/", {"tasks": {str(task.id): {}}}, "application/json")
    assert client.get("/tasks/").json()["results"] == []
    return [*bodies, poll.json()["frames"][0]]


def test_to_none_is_refused_and_an_omitted_to_means_the_owner(user):
    with taskevents.claim(taskevents.create("order", owner=user)) as run:
        with pytest.raises(taskevents.InvalidPayload, match="to is None"):
            run.pose("approve", to=None)
        with pytest.raises(taskevents.InvalidPayload, match="or a permission"):
            run.pose("approve", to="boss@example.com")
        assert not Task.objects.waiting_for(user).exists()
        run.pose("approve")
        assert Task.objects.waiting_for(user).exists()


def test_a_reply_has_no_truth_value():
    with pytest.raises(TypeError, match=r"reply\.value"):
        bool(taskevents.Reply(False, None, False))


@pytest.mark.parametrize("choices", [[], "ab", {"a": "A"}])
def test_choices_that_offer_nothing_are_refused(choices):
    with pytest.raises(taskevents.InvalidPayload, match="list of one or more"):
        start_asking({"choices": choices})


@pytest.mark.parametrize(
    ("data", "refused", "accepted"),
    [
        (None, ["false", 0, None, [], {"approved": False}], False),
        ({"question": "Send?"}, ["true", 1], True),
        ({"choices": [1, "post", {"a": [0]}]}, [True, "1", "Post", {"a": [False]}], {"a": [0]}),
        ({"input": "text"}, [True, 7, None], "false"),
        ({"tool": "shell", "input": {"command": "ls"}}, ["no"], False),
        ({"tool": "shell", "input": "ls"}, ["no"], False),
        ({"input": "json"}, [], {"amount": [1]}),
    ],
)
def test_an_answer_over_http_must_fit_its_prompt(client, approver, data, refused, accepted):
    task, values = start_asking(data, to=approver)
    for value in refused:
        response = post_answer(client, task, value)
        assert (response.status_code, response.json()["code"]) == (400, "invalid")
        assert "value must be" in response.json()["detail"]
    assert post_answer(client, task, accepted).status_code == 200
    run_jobs()
    assert values == [accepted]


def test_a_choice_and_a_default_keep_their_types(client, approver):
    task, chosen = start_asking({"choices": [Decimal("1.5"), (1, 2)]}, to=approver)
    post_answer(client, task, "1.5")
    _, defaults = start_asking(timeout=10, default=Decimal("2.5"))
    with move_clock(11):
        run_jobs()
    assert repr([chosen, defaults]) == repr([[Decimal("1.5")], [Decimal("2.5")]])


@pytest.mark.parametrize(
    ("status", "value", "by_me"),
    [("answered", False, True), ("expired", "late", False), ("closed", None, False)],
)
def test_an_assignee_sees_only_how_their_prompt_ended(client, approver, status, value, by_me):
    task, _ = start_asking(to=approver, timeout=10, default="late")
    (prompt_id,) = client.get(f"/tasks/{task.id}/").json()["state"]["prompts"]
    expected = [{"id": prompt_id, "name": "approve", "status": status, "value": value, "by_me": by_me}]
    if status == "answered":
        assert post_answer(client, task, False).json() == {"task": str(task.id), "prompts": expected}
    elif status == "closed":
        taskevents.cancel(task)
    with move_clock(11):
        run_jobs()
    for body in read_everywhere(client, task):
        assert (body["code"], body["prompts"]) == ("prompt_closed", expected)
    assert post_answer(client, task, True).status_code == 409
    fragment = client.get(f"/tasks/{task.id}/stream/?format=html").text
    assert ('data-status="closed"' in fragment, "confidential" in fragment) == (True, False)


def test_a_permission_gained_after_the_ending_shows_nothing(client, approver):
    task, _ = start_asking(to="auth.add_group")
    taskevents.answer(task, "approve", True)
    run_jobs()
    assert state(task)["result"] == "confidential"
    approver.user_permissions.add(Permission.objects.get(codename="add_group"))
    assert {body["code"] for body in read_everywhere(client, task)} == {"not_found"}
