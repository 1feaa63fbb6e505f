"""The HTTP API for workers, request by request."""

import json
import time
from functools import partial

import pytest
from django.test import Client

import taskevents
from taskevents import testing, tokens
from taskevents.models import Attempt, Event, Incident
from tests.core.reading import events, in_threads, state, types

pytestmark = pytest.mark.every_database


class Worker:
    def __init__(self, task, run="first", token=None):
        self.task, self.run = task, run
        self.authorization = f"Bearer {token or taskevents.worker_token(task)}"

    def post(self, action, **body):
        return Client(enforce_csrf_checks=True).post(
            f"/tasks/{self.task.id}/worker/{action}/",
            json.dumps({"run": self.run} | body),
            "application/json",
            headers={"Authorization": self.authorization},
        )

    def ok(self, action, **body):
        response = self.post(action, **body)
        assert response.status_code == 200, response.json()
        return response.json()

    def refused(self, action, **body):
        response = self.post(action, **body)
        assert response["Content-Type"] == "application/problem+json"
        return response.json()


@pytest.fixture
def task(transactional_db):
    return taskevents.create("train", max_attempts=2)


@pytest.fixture
def worker(task):
    worker = Worker(task)
    worker.ok("claim", worker="gpu-1")
    return worker


def write(text):
    return {"call": "write", "text": text}


def test_every_call_lands_in_order(task, worker):
    calls = [
        {"call": "step_started", "name": "fit"},
        {"call": "step_started", "name": "epoch", "id": 1, "parent": "fit"},
        {"call": "progress", "current": 1, "total": 4, "message": "Fitting"},
        {"call": "metric", "values": {"loss": "NaN", "step": 3}},
        {"call": "emit", "type": "saved", "data": {"n": 1}, "id": "a"},
        {"call": "emit", "type": "saved", "data": {"n": 1}, "id": "a"},
        {"call": " LOG ", "message": "Hot", "level": "WARN"},
        {"call": "diagnose", "text": "secret"},
        write("a"),
        write("b"),
        {"call": "update", "values": {"epoch": 1}},
        {"call": "checkpoint", "values": {"private": "secret"}},
        {"call": "step_ended", "id": 1, "outcome": "failed"},
    ]
    standing = worker.ok("report", after=0, calls=calls)
    assert standing == {
        "attempt": 1,
        "status": "running",
        "reported": 13,
        "lease": 60,
        "cancel_requested": False,
    }
    assert state(task)["steps"] == [{"id": "1.fit", "name": "fit", "parent": None}]
    worker.ok("finish", after=13, calls=[write("c")], outcome="completed", result={"loss": 0.5})

    assert " ".join(types(task)) == (
        "created started step_started step_started progress metric saved log diagnostic text updated "
        "checkpoint step_ended text completed"
    )
    final = state(task)
    assert (final["text"], final["data"], final["result"]) == ({"output": "abc"}, {"epoch": 1}, {"loss": 0.5})
    assert final["metrics"] == {"loss": "NaN", "step": 3}
    assert events(task, "task.step_started")[1].data == {"id": "1.1", "name": "epoch", "parent": "1.fit"}
    assert not any("secret" in event.body for event in events(task))
    assert Attempt.objects.get().worker == "gpu-1"


def test_a_report_keeps_the_time_at_which_it_was_made(task, worker):
    worker.ok("report", after=0, calls=[{"call": "log", "message": "Earlier", "ago": 3600}])
    assert time.time() - events(task, "task.log")[0].at.timestamp() == pytest.approx(3600, abs=180)


def test_every_request_may_be_repeated(task):
    worker = Worker(task)
    requests = [
        partial(worker.ok, "claim"),
        partial(worker.ok, "report", after=0, calls=[write("a"), {"call": "emit", "type": "saved"}]),
        partial(worker.ok, "renew"),
        partial(worker.ok, "finish", after=2, calls=[write("b")], outcome="completed", result=1),
    ]
    for request in requests:
        first, *copies = in_threads(request, request, request)
        assert copies == [first, first]
        assert request() == first
    assert types(task) == ["created", "started", "text", "saved", "text", "completed"]


def test_a_request_that_overtakes_another_waits_its_turn(task, worker):
    early = worker.refused("report", after=1, calls=[write("b")])
    assert (early["status"], early["code"], early["reported"]) == (409, "out_of_order", 0)
    assert worker.refused("finish", after=2, outcome="completed")["code"] == "out_of_order"
    assert types(task) == ["created", "started"]

    old = [{"call": "update", "values": {"n": 1}}]
    worker.ok("report", after=0, calls=old)
    worker.ok("report", after=0, calls=[*old, write("b"), {"call": "update", "values": {"n": 2}}])
    assert worker.ok("report", after=0, calls=old)["reported"] == 3
    assert (state(task)["data"], state(task)["text"]) == ({"n": 2}, {"output": "b"})


def test_one_attempt_holds_the_task(task, worker):
    other = Worker(task, "second")
    busy = other.refused("claim")
    assert (busy["status"], busy["code"], busy["retry_after"]) == (409, "busy", 60)
    assert other.refused("report", after=0, calls=[write("x")])["code"] == "superseded"
    assert types(task) == ["created", "started"]


def test_a_replaced_worker_is_refused_and_the_next_gets_its_checkpoint(task, worker):
    worker.ok(
        "report", after=0, calls=[write("kept "), {"call": "checkpoint", "values": {"n": 7}}, write("x")]
    )
    testing.lose_worker(task)
    assert worker.refused("claim")["code"] == "superseded"  # A late copy starts nothing.
    claimed = Worker(task, "second").ok("claim")
    assert (claimed["attempt"], claimed["saved"], claimed["name"]) == (2, {"n": 7}, "train")

    assert worker.refused("report", after=3, calls=[write("y")])["code"] == "superseded"
    assert worker.refused("finish", after=3, outcome="completed")["code"] == "superseded"
    assert worker.refused("renew")["code"] == "superseded"
    assert (state(task)["status"], state(task)["text"]) == ("running", {"output": "kept "})
    assert Incident.objects.filter(kind="refused").exists()


def test_renewing_keeps_the_lease_and_silence_loses_it(task, worker):
    with testing.move_clock(50):
        worker.ok("renew")
        with testing.move_clock(50):
            assert not Attempt.objects.get().suspect
            with testing.move_clock(11), testing.move_clock(21):
                assert state(task)["status"] == "pending"


@pytest.mark.parametrize(
    ("body", "status", "error"),
    [
        ({"outcome": "failed", "message": "Too hot"}, "failed", {"code": "error", "message": "Too hot"}),
        ({"outcome": "error"}, "pending", {"code": "error", "message": "Something went wrong."}),
        (
            {"outcome": "lost"},
            "pending",
            {"code": "worker_lost", "message": "The worker stopped responding."},
        ),
        ({"outcome": "retry", "retry_after": 30}, "pending", None),
        ({"outcome": "Cancelled"}, "cancelled", None),
    ],
)
def test_outcomes(task, worker, body, status, error):
    assert worker.ok("finish", after=0, diagnostics="Traceback \0", **body)["status"] == status
    worker.post("finish", after=0, **body)
    _, _, last = events(task)
    assert (state(task)["error"] or (last.data or {}).get("error")) == error
    assert Event.objects.get(task=task, seq=3).diagnostics == "Traceback \\x00"


def test_a_cancel_is_told_in_every_answer_and_completion_may_win(task, worker):
    taskevents.cancel(task)
    assert worker.ok("renew")["cancel_requested"]
    assert worker.ok("report", after=0, calls=[{"call": "log", "message": "Tidying"}])["cancel_requested"]
    assert worker.ok("finish", after=1, outcome="completed")["status"] == "completed"


def test_nothing_follows_an_ending(task, worker):
    taskevents.cancel(task, force=True)
    for action, body in [
        ("claim", {}),
        ("report", {"after": 0, "calls": [write("x")]}),
        ("finish", {"after": 0, "outcome": "completed"}),
    ]:
        refusal = worker.refused(action, **body)
        assert (refusal["code"], refusal["ended"]) == ("finished", "cancelled")
    assert types(task) == ["created", "started", "cancelled"]


def test_a_timeout_is_settled_by_the_request_that_comes_too_late(transactional_db, monkeypatch):
    worker = Worker(task := taskevents.create("train", timeout=10))
    worker.ok("claim")
    monkeypatch.setattr("taskevents.clock.offset", 11)
    assert worker.refused("finish", after=0, outcome="completed")["code"] == "superseded"
    task.refresh_from_db()
    assert task.state["error"]["code"] == "timeout"


BAD_CALLS = [
    ("progress", "must be a JSON object"),
    ({"call": "complete"}, '"call" must be one of progress'),
    ({"call": "progress"}, "missing a required argument: 'current'"),
    ({"call": "progress", "current": 1, "totl": 2}, "no field 'totl'"),
    ({"call": "progress", "current": "3"}, "current must be a number"),
    ({"call": "progress", "current": float("nan")}, "from 0 to 2**53"),
    ({"call": "progress", "current": 10**400}, "from 0 to 2**53"),
    ({"call": "write", "text": 5}, "text must be text"),
    ({"call": "write", "text": "x", "stream": ["a"]}, "stream must be text"),
    ({"call": "write", "text": "x", "ago": -1}, "ago must be"),
    ({"call": "log", "message": "x", "level": {}}, "level must be one of"),
    ({"call": "metric", "values": [1]}, "values must be a JSON object"),
    ({"call": "metric", "values": {"loss": "low"}}, "loss must be a number"),
    ({"call": "metric", "values": {str(n): n for n in range(101)}}, "at most 100 metrics"),
    ({"call": "step_started", "name": "a\0"}, "NUL"),
    ({"call": "step_ended", "name": "never"}, "No step 'never' is open"),
    ({"call": "emit", "type": "task.completed"}, "reserved"),
    ({"call": "update", "values": {"big": "x" * 300_000}}, "too big"),
    ({"call": "checkpoint", "values": {"n": float("inf")}}, "would not come back"),
]


def test_one_bad_call_refuses_its_whole_batch(task, worker):
    for call, complaint in BAD_CALLS:
        refusal = worker.refused("report", after=0, calls=[{"call": "checkpoint", "values": {"n": 1}}, call])
        assert (refusal["status"], refusal["index"]) == (400, 1)
        assert complaint in refusal["detail"]
    assert types(task) == ["created", "started"]
    assert worker.ok("claim")["saved"] == {}


def test_steps_are_limited_across_requests(worker):
    worker.ok("report", after=0, calls=[{"call": "step_started", "name": str(n)} for n in range(100)])
    for name, complaint in [("5", "open already"), ("more", "at most 100 steps")]:
        refusal = worker.refused("report", after=100, calls=[{"call": "step_started", "name": name}])
        assert complaint in refusal["detail"]


def test_an_id_that_is_reused_for_other_data_conflicts(task, worker):
    first, second = ({"call": "emit", "type": "saved", "data": n, "id": "a"} for n in (1, 2))
    assert worker.refused("report", after=0, calls=[first, second])["code"] == "conflict"
    worker.ok("report", after=0, calls=[first])
    assert worker.refused("report", after=1, calls=[second])["code"] == "conflict"
    worker.ok("report", after=1, calls=[first])
    assert len(events(task, "saved")) == 1


def test_bad_requests(task, worker):
    for action, body, complaint in [
        ("claim", {"run": ""}, "run can't be empty"),
        ("claim", {"run": "x", "worker": "w" * 201}, "the limit is 200"),
        ("renew", {"task_id": "x"}, "no field 'task_id'"),
        ("report", {"calls": []}, "'after'"),
        ("report", {"after": True, "calls": []}, "after must be"),
        ("report", {"after": 0, "calls": {}}, "calls must be a list"),
        ("report", {"after": 0, "calls": [write("")] * 1001}, "at most 1,000"),
        ("report", {"after": 0, "calls": [write("x" * 2**20)]}, "1,048,576 bytes"),
        ("finish", {"after": 0, "outcome": "done"}, "outcome must be one of"),
        ("finish", {"after": 0, "outcome": "completed", "reslt": 1}, "no field 'reslt'"),
        ("finish", {"after": 0, "outcome": "retry", "retry_after": "soon"}, "retry_after must be"),
    ]:
        assert complaint in worker.refused(action, **body)["detail"]
    assert types(task) == ["created", "started"]


def test_only_this_tasks_worker_token_is_accepted(task, client, admin_user):
    others = taskevents.worker_token(taskevents.create("other"))
    for token in (others, taskevents.token(task), tokens.ticket(admin_user), "nonsense"):
        response = Worker(task, token=token).post("claim")
        assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    expired = tokens.sign("worker", task.id.hex, -1)
    assert Worker(task, token=expired).refused("claim")["code"] == "token_expired"
    assert client.get(f"/tasks/{task.id}/", {"token": taskevents.worker_token(task)}).status_code == 404
    client.force_login(admin_user)
    assert client.post(f"/tasks/{task.id}/worker/claim/", {"run": "x"}, "application/json").status_code == 401
    assert types(task) == ["created"]


@pytest.mark.parametrize("value", [2**60 + 1, {1, 2}, (1, 2), {1: "a"}, float("nan")])
def test_a_checkpoint_that_json_would_change_is_refused_before_the_attempt_starts(task, value):
    with pytest.raises(taskevents.Retry), taskevents.claim(task) as run:
        run.checkpoint(cursor=value)
        raise taskevents.Retry
    refusal = Worker(task).refused("claim")
    assert (refusal["code"], "checkpoint['cursor']" in refusal["detail"]) == ("invalid", True)
    assert (state(task)["status"], state(task)["attempt"]) == ("pending", 1)
