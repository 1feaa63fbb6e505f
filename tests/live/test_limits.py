"""The limits of a connection. Those of page and request sizes are with the HTTP API."""

import contextlib
import json

import pytest
from websockets.exceptions import ConnectionClosed

import taskevents
from tests.live.fixtures import on_both_servers


@on_both_servers
@pytest.mark.parametrize("frame", [" " * 4097, b" " * 4097], ids=["text", "binary"])
def test_frame_size(site, socket, user, frame):
    viewer = socket(site, user)
    viewer.connection.send('{"op": "ack"}'.ljust(4096))
    viewer.sync()
    viewer.connection.send(frame)
    assert (viewer.close_code(), viewer.errors) == (4413, ["too_large"])


@on_both_servers
def test_frame_rate(site, socket, user, task):
    flooding, bystander = socket(site, user), socket(site, user)
    view = bystander.watch(task)
    for _ in range(1400):
        flooding.send("ack", n=0)
    flooding.sync()
    with contextlib.suppress(ConnectionClosed):
        for _ in range(3000):
            flooding.send("ack", n=0)
    assert (flooding.close_code(), flooding.errors) == (4429, ["limit"])
    taskevents.cancel(task)
    bystander.until(lambda: view.ended)


def test_subscriptions_for_a_socket(site, socket, user):
    *tasks, extra = [taskevents.create("import", owner=user) for _ in range(501)]
    viewer = socket(site, user)
    views = [viewer.subscribe(task) for task in tasks]
    assert viewer.watch(extra).errors == ["limit"]
    viewer.until(lambda: all(view.seq for view in views))
    viewer.watch(tasks[1]).assert_current(tasks[1])
    taskevents.cancel(tasks[0])
    viewer.until(lambda: views[0].ended)
    viewer.watch(extra).assert_current(extra)


def test_time_without_a_ticket_or_a_token(site, socket, user, task):
    with_ticket, with_token, silent, guessing = socket(site, user), socket(site), socket(site), socket(site)
    view = with_token.watch(task, token=taskevents.token(task))
    guessing.send("auth", ticket="forged")
    guessing.subscribe(task, token="forged")
    assert (silent.close_code(), guessing.close_code()) == (4401, 4401)
    assert silent.errors == ["unauthenticated"]
    taskevents.cancel(task)
    with_token.until(lambda: view.ended)
    with_ticket.watch(task).assert_current(task)


@on_both_servers
def test_request_size(site, http, user, task):
    response = http(site, user).post(f"/tasks/{task.id}/cancel/", json={"reason": "x" * 5_000_000})
    assert (response.status_code, response.json()["code"]) == (413, "too_large")


@on_both_servers
def test_a_body_of_unstated_length_is_not_taken_for_an_empty_one(site, http, user, task):
    chunks = iter([json.dumps({"reason": "Wrong file"}).encode()])
    response = http(site, user).post(f"/tasks/{task.id}/cancel/", content=chunks)
    assert (response.status_code, response.json().get("code")) == (411, "length_required")
    assert taskevents.snapshot(task).seq == 1
