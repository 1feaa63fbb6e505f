"""Whatever a client sends, it gets a clear answer, and nothing else is harmed."""

import json
import sys
from urllib.parse import quote

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import taskevents
from taskevents import tokens
from taskevents.models import Task
from tests.live.viewers import View, poll
from tests.live.workers import emit_bulk

AWKWARD = [
    *(
        "",
        " ",
        "0",
        "1",
        "-1",
        "1e9",
        "1e400",
        "nan",
        "inf",
        "٣",
        "²",
        "true",
        "none",
        "active",
        "html",
        "a:b",
    ),
    *("\0", "\ud800", "😀", "%", "'", "\r\n", "9" * 15, "9" * 20, "9" * 5000, "1-", "1-abcdef", "0-abcdef"),
    *(f"{moment}_{'0' * 32}" for moment in ("nan", "1e18", "-62135596800", "253402300799.9", "-1", "0")),
]
texts = st.sampled_from(AWKWARD) | st.text(st.characters(), max_size=20)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts | st.sampled_from([2**63, 10**400])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
cursors = st.integers(0, 8) | st.from_regex(r"[0-9]{1,2}-[0-9a-f]{5,7}", fullmatch=True) | values
QUERY = ["after", "limit", "token", "format", "status", "name", "subject", "parent", "mine", "before"]


def fuzz(examples, *strategies):
    """Run the decorated function at once, on seeded examples."""
    seeded = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda function: seeded(given(*strategies)(function))()


def objects(**fields):
    """Mostly the right keys, with values that are right or anything at all."""
    loose = {name: right | values for name, right in fields.items()}
    return st.fixed_dictionaries(loose) | st.fixed_dictionaries({}, optional=loose)


def check(response):
    assert response.status_code < 500
    if response.status_code >= 400:
        assert response["Content-Type"] == "application/problem+json"
        assert 0 < len(response.json()["detail"]) < 1500


@pytest.fixture
def asking(db, client, user, task):
    client.force_login(user)
    with taskevents.claim(task) as run:
        run.pose("send")
        yield task


@pytest.mark.every_database
def test_queries_and_cursors(client, asking):
    paths = st.sampled_from(["", *(f"{asking.id}/{name}" for name in ("", "events/", "stream/", "rights/"))])

    @fuzz(
        200,
        paths,
        st.dictionaries(st.sampled_from(QUERY), texts | cursors.map(str), max_size=2),
        st.none() | texts,
    )
    def request(path, query, last_event_id):
        spelled = "&".join(f"{name}={quote(value, errors='surrogatepass')}" for name, value in query.items())
        headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
        check(client.get(f"/tasks/{path}?{spelled}", headers=headers))

    for name in QUERY:
        for value in AWKWARD:
            check(client.get(f"/tasks/?{name}={quote(value, errors='surrogatepass')}"))


@pytest.mark.every_database
def test_bodies(client, asking):
    asked = objects(after=cursors, token=st.just(taskevents.token(asking)))
    bodies = {
        "poll": objects(tasks=st.dictionaries(st.just(str(asking.id)) | texts, asked | values, max_size=3)),
        "ticket": values,
        f"{asking.id}/cancel": objects(reason=texts),
        f"{asking.id}/answer": objects(prompt=st.just("send"), value=values),
    }
    requests = st.one_of(
        st.tuples(st.just(path), body.map(json.dumps) | body.map(json.dumps) | st.binary(max_size=20))
        for path, body in bodies.items()
    )
    types = st.sampled_from(
        ["application/json", "multipart/form-data", "application/x-www-form-urlencoded", ""]
    )
    head = taskevents.snapshot(asking).seq

    @fuzz(200, requests, types)
    def request(request, content_type):
        with transaction.atomic():
            response = client.generic("POST", f"/tasks/{request[0]}/", request[1], content_type)
            check(response)
            assert response.status_code == 200 or taskevents.snapshot(asking).seq == head
            transaction.set_rollback(True)


@pytest.mark.every_database
def test_worker_bodies(client, db, task):
    headers = {"Authorization": f"Bearer {taskevents.worker_token(task)}"}
    numbers, mappings = st.integers(0, 5), st.dictionaries(texts, values, max_size=2)
    fields = {
        "progress": {"current": numbers, "total": numbers, "message": texts},
        "write": {"text": texts, "stream": texts},
        "log": {"message": texts, "level": st.just("info"), "ago": numbers},
        "diagnose": {"text": texts, "level": st.just("info")},
        "step_started": {"name": texts, "id": texts, "parent": st.none()},
        "step_ended": {"name": texts, "outcome": st.just("failed")},
        "emit": {"type": texts, "data": values, "id": texts},
        **{name: {"values": mappings} for name in ("metric", "update", "checkpoint")},
    }
    call = st.one_of(
        objects(**each).map(lambda o, name=name: o | {"call": name}) for name, each in fields.items()
    )
    batch = st.fixed_dictionaries(
        {"run": st.just("one"), "after": st.just(0), "calls": st.lists(call, max_size=2)}
    )
    outcomes = st.sampled_from(["completed", "failed", "error", "retry", "cancelled", "lost"])
    ending = objects(outcome=outcomes, result=values, message=texts, diagnostics=texts, retry_after=numbers)
    requests = st.one_of(
        st.tuples(st.just("report"), batch | objects(run=st.just("one"), after=numbers, calls=st.just([]))),
        st.tuples(st.just("finish"), ending.map(lambda body: body | {"run": "one", "after": 0})),
        st.tuples(st.sampled_from(["claim", "renew"]), objects(run=st.just("one"), worker=texts)),
    )

    def post(action, body):
        return client.post(
            f"/tasks/{task.id}/worker/{action}/", json.dumps(body), "application/json", headers=headers
        )

    assert post("claim", {"run": "one"}).status_code == 200

    @fuzz(250, requests)
    def request(request):
        with transaction.atomic():
            check(response := post(*request))
            assert response.status_code == 200 or Task.objects.get(pk=task.pk).head == 2
            transaction.set_rollback(True)


def nested():
    """Around the depth at which the parser gives up: what it only just accepts is deepest for later code."""
    return (
        "[" * depth + "]" * depth for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit())
    )


def test_deep_bodies(client, asking):
    for value in nested():
        check(
            client.post(
                "/tasks/poll/", f'{{"tasks":{{"{asking.id}":{{"after":{value}}}}}}}', "application/json"
            )
        )
        check(
            client.post(
                f"/tasks/{asking.id}/answer/", f'{{"prompt":"send","value":{value}}}', "application/json"
            )
        )


def test_frames(site, socket, http, user, task):
    emit_bulk(task, 4, size=1)
    bystander, fuzzed = socket(site, user), socket(site, user)
    view = bystander.watch(task, after=0)
    token, ticket = taskevents.token(task), tokens.ticket(user)
    fields = objects(
        task=st.just(str(task.id)),
        after=cursors,
        token=st.just(token),
        ticket=st.just(ticket),
        n=st.integers(),
    )
    ops = st.sampled_from(["subscribe", "subscribe", "unsubscribe", "auth", "ack", "inbox"])
    frames = st.builds(lambda op, rest: {"op": op, **rest}, ops, fields) | values

    def send(frame):
        """The next frame would fail on a socket that had closed, and `site` fails on a traceback."""
        fuzzed.connection.send(frame[:4096])
        fuzzed.send("unsubscribe", task="marker")
        while json.loads(fuzzed.connection.recv(30)).get("task") != "marker":
            pass

    @fuzz(300, frames.map(json.dumps) | st.binary(max_size=10) | st.text(max_size=10))
    def send_any(frame):
        send(frame)

    for value in nested():
        send(f'{{"op":"subscribe","task":{value}}}')
        send(f'{{"op":"subscribe","task":"{task.id}","after":{value}}}')
    taskevents.cancel(task)
    bystander.until(lambda: view.ended)
    assert view.events == poll(http(site, user), task, View()).events and not view.resets
