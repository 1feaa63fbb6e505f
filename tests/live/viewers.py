"""Clients written from docs/protocol.md alone. They fail at the first frame that is out of order."""

import json
import time
from collections import defaultdict

from httpx_sse import connect_sse
from websockets.exceptions import ConnectionClosed

import taskevents
from tests.support.waiting import TIMEOUT

ENDINGS = ("completed", "failed", "cancelled")


class View:
    """What one viewer knows of one task."""

    def __init__(self, snapshot=None):
        self.seq, self.cursor, self.state = 0, "0", {}
        self.events, self.resets, self.errors = [], [], []
        self.answered = False
        if snapshot:
            self.seq, self.cursor, self.state = snapshot.seq, snapshot.cursor, dict(snapshot.state)

    @property
    def ended(self):
        return self.state.get("status") in ENDINGS

    def take(self, frame):
        self.answered = True
        match frame.get("op"):
            case "snapshot":
                assert frame["seq"] >= self.seq or frame["reason"] == "forked"
                self.seq, self.cursor, self.state = frame["seq"], frame["cursor"], frame.get("state", {})
                self.resets.append(frame.get("reason"))
            case "events":
                for event in frame["events"]:
                    self.take(event)
            case "error":
                self.errors.append(frame["code"])
            case _:
                assert frame["seq"] == self.seq + 1 and not self.ended
                self.seq, self.cursor = frame["seq"], frame["cursor"]
                self.state.update(frame.get("set", {}))
                for stream, text in frame.get("append", {}).items():
                    self.state["text"] = self.state["text"] | {
                        stream: self.state["text"].get(stream, "") + text
                    }
                self.events.append(frame)

    def data(self, type):
        return [event["data"] for event in self.events if event["type"] == type]

    def assert_current(self, task):
        stored = taskevents.snapshot(task)
        assert (self.cursor, self.state) == (stored.cursor, stored.state)


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.views = defaultdict(View)
        self.frames, self.heartbeats = [], []
        self.errors = []  # Those that name no task.
        self.acknowledges = True

    def send(self, op, **fields):
        self.connection.send(json.dumps({"op": op, **fields}))

    def subscribe(self, task, view=None, **fields):
        task_id = str(getattr(task, "id", task))
        self.views[task_id] = view = view or View()
        view.answered = False
        self.send("subscribe", task=task_id, **fields)
        return view

    def watch(self, task, view=None, **fields):
        """Subscribe, and wait for the answer."""
        view = self.subscribe(task, view, **fields)
        self.until(lambda: view.answered)
        return view

    def receive(self, timeout=TIMEOUT):
        self.frames.append(text := self.connection.recv(timeout))
        frame = json.loads(text)
        if frame["op"] == "heartbeat":
            self.heartbeats.append(frame)
            if self.acknowledges:
                self.send("ack", n=frame["n"])
        elif "task" in frame:
            self.views[frame["task"]].take(frame)
        elif frame["op"] == "error":
            self.errors.append(frame["code"])
        return frame

    def until(self, condition, timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"The last frames were {[f[:200] for f in self.frames[-5:]]}"
            self.receive(timeout)

    def sync(self):
        """Return once the server has dealt with every frame sent so far."""
        marker = f"marker {len(self.frames)}"
        self.send("unsubscribe", task=marker)
        self.until(lambda: marker in self.views)

    def close_code(self):
        self.acknowledges = False
        try:
            self.until(lambda: False)
        except ConnectionClosed as closed:
            return closed.rcvd and closed.rcvd.code


def stream(client, task, view, *, headers=None, **params):
    """Yield each message of one SSE response, after giving it to `view`."""
    with connect_sse(
        client, "GET", f"/tasks/{task.id}/stream/", params=params, headers=headers or {}
    ) as source:
        assert source.response.status_code == 200
        for message in source.iter_sse():
            if message.data and message.event == "message":
                view.take(message.json())
                assert message.id == view.cursor
            yield message


def opened(client, task, view, **params):
    """The rest of a response's messages, once the first event or snapshot has come."""
    messages = stream(client, task, view, **params)
    next(message for message in messages if message.data)
    return messages


def stream_to_the_end(client, task, view, **params):
    """Reconnect as EventSource does, and return how many responses it took."""
    deadline, responses = time.monotonic() + TIMEOUT, 0
    while time.monotonic() < deadline:
        responses += 1
        headers = {"Last-Event-ID": view.cursor} if view.seq else {}
        if "end" in [message.event for message in stream(client, task, view, headers=headers, **params)]:
            return responses
    raise AssertionError(f"The stream stopped at {view.seq}")


def poll(client, task, view, **fields):
    body = {"tasks": {str(task.id): {"after": view.cursor, **fields}}}
    *frames, heartbeat = client.post("/tasks/poll/", json=body).raise_for_status().json()["frames"]
    assert heartbeat["op"] == "heartbeat"
    for frame in frames:
        view.take(frame)
    return view
