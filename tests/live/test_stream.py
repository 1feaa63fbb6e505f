"""Server-sent events, on real servers."""

import contextlib

from django.db import connection

import taskevents
from taskevents.models import Task
from tests.live.fixtures import on_both_servers
from tests.live.viewers import View, opened, stream, stream_to_the_end
from tests.live.workers import emit_bulk
from tests.support.waiting import wait_for


@on_both_servers
def test_one_response_carries_a_task_to_its_end(site, http, user, task):
    client, view = http(site, user), View()
    messages = opened(client, task, view)
    with taskevents.claim(task) as run:
        run.write("one\n\ndata: two\r\nevent: end\u2028")
    assert [message.event for message in messages] == ["message"] * 3 + ["end"]
    view.assert_current(task)
    assert client.get(f"/tasks/{task.id}/stream/", headers={"Last-Event-ID": view.cursor}).status_code == 204


def test_an_event_source_that_starts_at_the_ending_is_stopped_too(site, http, user, task):
    taskevents.cancel(task)
    client, ending = http(site, user), taskevents.snapshot(task)
    *_, end = stream(client, task, View(ending), after=ending.cursor)
    again = client.get(f"/tasks/{task.id}/stream/?after={ending.cursor}", headers={"Last-Event-ID": end.id})
    assert (end.event, again.status_code) == ("end", 204)


@on_both_servers
def test_a_long_backlog_takes_several_responses(site, http, user, task):
    emit_bulk(task, 35)
    taskevents.cancel(task)
    view = View()
    assert stream_to_the_end(http(site, user), task, view, after=0) >= 3
    assert len(view.events) == 37 and not view.resets


@on_both_servers
def test_a_stream_that_is_not_read_delays_nobody_and_loses_nothing(site, http, socket, user, task):
    client, behind, viewer = http(site, user), View(), socket(site, user)
    stalled, current = opened(client, task, behind), viewer.watch(task)
    emit_bulk(task, 60)
    taskevents.cancel(task)
    viewer.until(lambda: current.ended)
    assert sum(len(message.data) for message in stalled) < 2.5 * 2**20
    stream_to_the_end(client, task, behind)
    assert behind.events == current.events


def test_a_big_snapshot_comes_whole(site, http, user, task):
    with taskevents.claim(task) as run:
        run.write("é" * 300_000)
    stream_to_the_end(http(site, user), task, view := View())
    view.assert_current(task)


def test_a_quiet_stream_has_heartbeats(site, http, user, task):
    with http(site, user).stream("GET", f"/tasks/{task.id}/stream/") as response:
        assert response.headers["X-Accel-Buffering"] == "no"
        assert ":" in response.iter_lines()


def test_a_stream_ends_with_its_token(site, http, task):
    client, token = http(site), taskevents.token(task, age=2)
    assert "end" not in [message.event for message in opened(client, task, View(), token=token)]
    assert client.get(f"/tasks/{task.id}/stream/", params={"token": token}).json()["code"] == "token_expired"


def test_a_stream_ends_when_its_task_is_deleted(site, http, user, task):
    client = http(site, user)
    messages = opened(client, task, View())
    Task.objects.filter(pk=task.pk).delete()
    assert list(messages) == []
    assert client.get(f"/tasks/{task.id}/stream/").status_code == 404


@on_both_servers
def test_open_streams_hold_no_database_connection(site, http, user, task):
    def connections():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'")
            return cursor.fetchone()[0]

    client, before = http(site, user), connections()
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(contextlib.closing(opened(client, task, View())))
        wait_for(lambda: connections() <= before + 3)


def test_a_stream_is_put_off_while_the_database_is_down(web, http, database, user, task):
    client = http(web(), user)
    connection.close()
    database.stop()
    try:
        response = client.get(f"/tasks/{task.id}/stream/")
    finally:
        database.start()
    assert response.status_code == 200 and response.text.startswith("retry: ")
