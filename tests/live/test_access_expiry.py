"""Open connections lose a task when the viewer's right to it ends."""

import pytest
from django.contrib.auth import get_user_model
from httpx_sse import connect_sse

import taskevents
from taskevents import tokens
from tests.live.viewers import View, opened


def answer_and_continue(run, user):
    taskevents.answer(run.task, "approve", True, by=user)
    run.emit("confidential")


def test_an_assignees_socket_gets_nothing_after_their_prompt_closes(site, socket, user, stranger, task):
    with taskevents.claim(task) as run:
        run.pose("approve", to=[user, stranger])
        assignee, owner = socket(site, stranger), socket(site, user)
        assignee_view, owner_view = assignee.watch(task), owner.watch(task)
        run.emit("while open")
        assignee.until(lambda: assignee_view.events)
        answer_and_continue(run, stranger)
    owner.until(lambda: owner_view.ended)
    assignee.until(lambda: assignee_view.errors or assignee_view.ended)
    assignee.sync()
    assert [event["type"] for event in assignee_view.events] == ["while open"]
    assert assignee_view.errors == ["prompt_closed"]
    assert any('"status":"answered"' in frame for frame in assignee.frames)


def test_an_assignees_stream_gets_nothing_after_their_prompt_closes(site, http, stranger, task):
    with taskevents.claim(task) as run:
        run.pose("approve", to=stranger)
        messages = opened(http(site, stranger), task, view := View())
        answer_and_continue(run, stranger)
    assert ([message for message in messages if message.data], view.events) == ([], [])


def test_an_assignees_htmx_card_ends_as_closed(site, http, stranger, task):
    url = f"/tasks/{task.id}/stream/?format=html"
    with taskevents.claim(task) as run:
        run.pose("approve", to=stranger)
        with connect_sse(http(site, stranger), "GET", url) as source:
            messages = (message for message in source.iter_sse() if message.data)
            assert 'data-status="running"' in next(messages).data
            answer_and_continue(run, stranger)
            card, end = messages
    assert ("You answered: Approve." in card.data, end.event) == (True, "end")


def deactivate_owner(task):
    get_user_model().objects.filter(pk=task.owner_id).update(is_active=False)


ENDS_OF_TOKENS = pytest.mark.parametrize(
    ("end_tokens", "code"), [(taskevents.revoke_tokens, "token_expired"), (deactivate_owner, "not_found")]
)


@ENDS_OF_TOKENS
def test_an_open_socket_loses_an_ended_token(web, socket, task, end_tokens, code):
    viewer, token = socket(web(env={"TASKEVENTS": {"TICKET_AGE": 1}})), taskevents.token(task)
    view = viewer.watch(task, token=token)
    view.assert_current(task)
    end_tokens(task)
    viewer.until(lambda: view.errors)
    assert view.errors == viewer.watch(task, token=token).errors == [code]


@ENDS_OF_TOKENS
@pytest.mark.every_database
@pytest.mark.django_db
def test_http_refuses_an_ended_token(client, task, end_tokens, code):
    url, token = f"/tasks/{task.id}/", taskevents.token(task)
    worker = {"Authorization": f"Bearer {taskevents.worker_token(task)}"}

    def get_codes():
        poll = client.post("/tasks/poll/", {"tasks": {str(task.id): {"token": token}}}, "application/json")
        responses = [
            client.get(url, headers={"X-Task-Token": token}),
            client.get(f"{url}events/", {"token": token}),
            client.post(f"{url}worker/claim/", {"run": "first"}, "application/json", headers=worker),
        ]
        return {body.get("code") for body in [poll.json()["frames"][0], *(each.json() for each in responses)]}

    assert get_codes() == {None}
    end_tokens(task)
    assert get_codes() == {code}
    assert client.get(url, headers={"X-Task-Token": tokens.make_operator_token(task.id)}).status_code == 200
    new_token_status = client.get(url, headers={"X-Task-Token": taskevents.token(task)}).status_code
    assert new_token_status == (200 if code == "token_expired" else 404)


def test_a_user_with_a_revoked_token_keeps_their_own_right(site, socket, user, task):
    token = taskevents.token(task)
    taskevents.revoke_tokens(task)
    socket(site, user).watch(task, token=token).assert_current(task)
