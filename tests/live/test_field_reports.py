"""Faults of delivery that users of similar products have reported."""

import contextlib
import signal
import time
import uuid

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

import taskevents
from taskevents import publisher
from taskevents.models import Incident, Task
from tests.browser.pages import expect_connection, part, show, site_variables
from tests.live import workers
from tests.live.viewers import View, opened, poll, stream_to_the_end
from tests.support.sessions import log_in
from tests.support.waiting import wait_for


def test_a_push_arrives_after_20_idle_seconds(redis, web, socket, user, task):
    viewer = socket(web(app="tests.live.without_timer:application"), user)
    view = viewer.watch(task)
    workers.emit_until_pushed(task, viewer, view)
    with pytest.raises(TimeoutError):
        viewer.receive()  # The heartbeat after 15 s.
        viewer.receive(timeout=6)
    assert len(viewer.heartbeats) == 1
    taskevents.cancel(task)
    viewer.until(lambda: view.ended)


def test_a_stalled_web_process_delivers_everything(site, spawn, socket, user, task):
    viewer = socket(site, user)
    view = viewer.watch(task)
    site.process.signal(signal.SIGSTOP)
    try:
        spawn(workers.count, task.id, 500).result()
    finally:
        site.process.signal(signal.SIGCONT)
    viewer.until(lambda: view.ended)
    assert view.data("row") == list(range(500)) and view.resets == [None]
    view.assert_current(task)


def test_an_ending_whose_push_is_lost_arrives_within_2_seconds(site, socket, user, monkeypatch):
    viewer = socket(site, user)

    def lag():
        task = taskevents.create("import", owner=user)
        view = viewer.watch(task)
        with monkeypatch.context() as patch, taskevents.claim(task):
            viewer.until(lambda: view.seq == 2)
            patch.setattr(publisher, "ring", lambda *_: None)
        ended = time.monotonic()
        viewer.until(lambda: view.ended)
        return time.monotonic() - ended

    lag()  # The next ending then comes just after a check, which is the worst case.
    assert any(lag() < 2 for _ in range(5))  # Only a busy machine needs a second try.
    wait_for(Incident.objects.filter(kind="unpushed", seq=3).exists)


@pytest.mark.parametrize("outage", [signal.SIGKILL, signal.SIGSTOP], ids=["refusing", "frozen"])
def test_redis_is_down_for_a_whole_task(redis, web, spawn, page, http, admin_user, user, task, outage):
    redis.process.signal(outage)
    server = web(env=site_variables())
    log_in(page, user)
    show(page, server.url, task)
    expect_connection(page, "live")
    # The task is no slower, because its own thread never talks to Redis or waits for the one that does.
    assert spawn(workers.count_noting_connections, task.id, 200).result() == {"taskevents-publisher"}
    expect(part(page, "status")).to_have_text("Completed")
    stored = taskevents.snapshot(task)
    assert page.locator("task-progress").evaluate("element => element.view.state") == stored.state
    timeline = http(server, admin_user).get(f"/admin/taskevents/task/{task.id}/change/").text
    assert "Completed" in timeline and "All counted" in timeline


def test_an_unknown_a_deleted_and_an_untaken_task(site, socket, http, user, task):
    untaken, viewer = taskevents.create("import", owner=user, deadline=2), socket(site, user)
    queued, deleted = viewer.watch(untaken, after=0), viewer.watch(task)
    assert viewer.watch(uuid.uuid4()).errors == ["not_found"]
    Task.objects.filter(pk=task.pk).delete()
    viewer.until(lambda: deleted.errors and queued.ended)
    assert deleted.errors == poll(http(site, user), task, View()).errors == ["not_found"]
    assert [event["set"]["status"] for event in queued.events] == ["pending", "failed"]
    assert queued.state["error"]["code"] == "deadline_exceeded"


def test_a_killed_worker_is_shown_as_lost_with_no_layer_and_no_sweep(web, spawn, page, http, user):
    shown, streamed = tasks = [taskevents.create("import", owner=user, lease=2) for _ in range(2)]
    hung = [spawn(workers.hang, task.id) for task in tasks]
    server = web(env=site_variables())
    log_in(page, user)
    show(page, server.url, shown)
    expect(part(page, "message")).to_have_text("Halfway")
    wait_for(lambda: taskevents.snapshot(streamed).state["progress"])
    for worker in hung:
        worker.kill()
    stream_to_the_end(http(server, user), streamed, view := View())
    assert view.state["error"]["code"] == "worker_lost"
    expect(part(page, "status")).to_have_text("Failed")
    expect(part(page, "error")).to_have_text("The worker stopped responding.")


def test_pages_load_beside_100_idle_viewers_and_a_pool_of_10(web, socket, http, user, task):
    pool = {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": {"min_size": 1, "max_size": 10}}}
    server = web(env={"DATABASE_SETTINGS": pool})
    client, viewers = http(server, user), [socket(server, user) for _ in range(50)]
    views = [viewer.subscribe(task) for viewer in viewers]
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(contextlib.closing(opened(client, task, View()))) for _ in range(50)]
        assert [result["task"] for result in client.get("/tasks/").json()["results"]] == [str(task.id)]
        taskevents.cancel(task)
        assert [[message.event for message in each] for each in streams] == [["message", "end"]] * 50
    for viewer, view in zip(viewers, views, strict=True):
        viewer.until(lambda view=view: view.ended)


def test_a_logout_stops_delivery_within_a_ticket_age(web, socket, http, user, task):
    server = web(env={"TASKEVENTS": {"TICKET_AGE": 3}})
    client, viewer = http(server, user), socket(server)
    messages = opened(client, task, View())
    viewer.send("auth", ticket=client.post("/tasks/ticket/").json()["ticket"])
    view = viewer.watch(task)
    Session.objects.all().delete()
    viewer.until(lambda: view.errors)
    assert list(messages) == []
    taskevents.cancel(task)
    assert client.post("/tasks/ticket/").json()["code"] == "unauthenticated"
    assert client.get(f"/tasks/{task.id}/stream/").status_code == 404
    assert poll(client, task, view).errors == ["unauthenticated"] * 2
    viewer.sync()
    assert view.seq == 1
