"""Viewers and tasks come and go, politely or not, and the web process ends up as it began."""

import contextlib
import socket as sockets
import threading
import uuid

import psutil
import pytest
from django.db import connection

import taskevents
from tests.live.viewers import View, poll, stream
from tests.support.waiting import wait_for

ROUNDS, TASKS = 12, 6


def one_round(server, socket, client, user):
    tasks = [taskevents.create("import", owner=user) for _ in range(TASKS)]
    staying, leaving, cut, stalled = viewers = [socket(server, user) for _ in range(4)]
    views = [[viewer.subscribe(task) for task in (*tasks, uuid.uuid4())] for viewer in viewers]
    staying.send("inbox")
    stalled.acknowledges = False
    for viewer in viewers:
        viewer.until(lambda viewer=viewer: all(view.answered for view in viewer.views.values()))
    streams = [stream(client, task, View()) for task in tasks]
    for messages in streams:
        next(messages)
    for task in tasks[1:]:
        with taskevents.claim(task) as run:
            run.emit("bulk", "x" * 240_000)
            run.write("text")
    leaving.connection.close()
    cut.connection.socket.shutdown(sockets.SHUT_RDWR)
    staying.until(lambda: all(view.ended for view in views[0][1:TASKS]))
    assert [message.event for message in streams[1]][-1] == "end"
    assert poll(client, tasks[1], View()).ended
    for each in (*streams, staying.connection, stalled.connection):
        each.close()


def until_empty(leftovers):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not leftovers(), interval=0.5)
        return
    assert not leftovers()


@pytest.mark.parametrize(("name", "layer"), [("daphne", "core"), ("uvicorn", "pubsub")])
def test_nothing_is_left_behind(redis, configure, web, socket, http, user, name, layer):
    configure(LAYER=layer, URLCONF="tests.proofs.census")
    server = web(name)
    process, client = psutil.Process(server.process.pid), http(server, user)
    client.headers["Connection"] = "close"

    def census():
        return client.get("/census/").json()

    def held():
        with connection.cursor() as cursor, contextlib.closing(redis.connect()) as broker:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'")
            return {
                "database connections": cursor.fetchone()[0],
                "groups": len(broker.keys("*group*") + broker.pubsub_channels()),
                "keys that never expire": sum(broker.ttl(key) == -1 for key in broker.scan_iter()),
                "threads": process.num_threads(),
                "descriptors": process.num_fds(),
                "worker's threads": sum(each.name.startswith("taskevents") for each in threading.enumerate()),
            }

    def rest():
        until_empty(lambda: census()["live"])

    for _ in range(3):
        one_round(server, socket, client, user)
    rest()
    began, before = held(), census()
    assert began["groups"] == began["keys that never expire"] == 0
    for _ in range(ROUNDS):
        one_round(server, socket, client, user)
    rest()
    until_empty(lambda: {name: (began[name], count) for name, count in held().items() if count > began[name]})
    after = census()
    # Between them the rounds made 120 connections, 360 subscriptions and 14 MB of events.
    assert after["objects"] - before["objects"] < 200, (before, after)
    assert after["bytes"] - before["bytes"] < 200_000, (before, after)
    assert "Traceback" not in server.log
