"""A worker in another process reaches every kind of viewer, whatever the channel layer."""

import pytest

import taskevents
from tests.live import workers
from tests.live.viewers import View, poll, stream_to_the_end

ROWS = 150


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("daphne", "core"),
        ("daphne", "pubsub"),
        ("daphne", "memory"),
        ("uvicorn", "none"),
    ],
)
def test_every_transport_gets_every_event(
    redis, configure, web, spawn, socket, http, user, task, name, layer
):
    configure(LAYER=layer)
    server = web(name)
    client, viewer = http(server, user), socket(server)
    viewer.send("auth", ticket=client.post("/tasks/ticket/").json()["ticket"])
    pushed, streamed, polled = viewer.watch(task, after=0), View(), View()
    worker = spawn(workers.count, task.id, ROWS)
    stream_to_the_end(client, task, streamed, after=0)
    viewer.until(lambda: pushed.ended)
    worker.result()
    assert pushed.events == streamed.events == poll(client, task, polled).events
    assert pushed.events == [event.as_dict() for event in taskevents.replay(task)]
    assert pushed.data("row") == list(range(ROWS))
    pushed.assert_current(task)
    assert "Traceback" not in server.log


@pytest.mark.parametrize("layer", ["core", "pubsub"])
def test_pushes_come_back_after_redis_restarts(redis, configure, web, socket, user, task, layer):
    configure(LAYER=layer)
    viewer = socket(web(app="tests.live.without_timer:application"), user)
    view = viewer.watch(task)
    workers.emit_until_pushed(task, viewer, view)
    redis.restart()
    workers.emit_until_pushed(task, viewer, view)
    view.assert_current(task)
