"""`taskevents.remote` and curl, against real servers."""

import asyncio
import logging
import math
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from asgiref.sync import async_to_sync

import taskevents
from taskevents import remote, testing
from taskevents.logging import Handler
from taskevents.models import Attempt, Event
from tests.core.reading import events, state, types
from tests.jobs.manual import example
from tests.support.ports import free_port
from tests.support.programs import find_program
from tests.support.servers import Web
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(django_db_setup):
    with Web("uvicorn") as server:
        yield server


@pytest.fixture
def task(transactional_db):
    return taskevents.create("train", max_attempts=3)


def address(server, task):
    return f"{server.url}/tasks/{task.id}/"


def claim(server, task, **options):
    return remote.claim(address(server, task), taskevents.worker_token(task), **options)


def environment(server, task):
    return {
        "TASK_URL": address(server, task),
        "TASK_TOKEN": taskevents.worker_token(task),
        "DJANGO_SETTINGS_MODULE": None,
        "DATABASE_URL": None,
    }


@pytest.fixture
def gateway(site):
    """A proxy for the site. `meddle(forward)` gives the status and body of each answer."""

    class Request(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}

            def forward():
                response = client.post(self.path, content=body, headers=headers)
                return response.status_code, response.content

            server.paths.append(self.path)
            status, content = server.meddle(forward)
            self.send_response(status)
            self.send_header("Location", f"{server.url}/elsewhere/")
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *args):
            pass

    with (
        httpx.Client(base_url=site.url, timeout=30, trust_env=False) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Request) as server,
    ):
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_the_python_example_runs_without_settings(site, task, process):
    with pytest.raises(OSError, match="GPU"), claim(site, task) as run:
        run.checkpoint(epochs=2)
        raise OSError("The GPU fell off the bus")
    script = example("remote-workers.md", "train.py")
    script += "from django.conf import settings; assert not settings.configured"
    process(sys.executable, "-c", script, env=environment(site, task)).check()

    final = state(task)
    assert (final["result"], final["progress"]["current"]) == ({"model": "models/7.pt"}, 5)
    assert [event.data["loss"] for event in events(task, "task.metric")] == [1 / 3, 1 / 4, 1 / 5]
    assert "fell off the bus" in Event.objects.get(type="task.retrying").diagnostics


def test_the_curl_example_runs(site, task, process):
    find_program("curl", package="curl")
    process("sh", "-c", example("remote-workers.md", "build.sh"), env=environment(site, task)).check()
    assert types(task) == ["created", "started", "step_started", "progress", "log", "step_ended", "completed"]
    assert state(task)["result"] == {"pages": 12}


def report_everything(run):
    with run.step("outer"), run.step("inner"):
        run.write("caf\u00e9 \0 \ud83d", stream="answer")
        run.log("", level="error")
        run.metric(loss=math.nan, big=2**60, rate=0.5)
        run.emit("saved", {"n": 2**60}, id=7)
        run.emit("saved", {"n": 2**60}, id=7)
        run.progress(1.5, None, "Half")
        run.update(rows=3)
    with pytest.raises(taskevents.Conflict):
        run.emit("saved", "other", id=7)
    run.complete([1])


def test_a_remote_run_leaves_the_log_that_a_local_one_does(site, task):
    with taskevents.claim(local := taskevents.create("train")) as run:
        report_everything(run)
    with claim(site, task) as run:
        report_everything(run)

    def effects(task):
        shown = [event.as_dict() for event in events(task) if event.type != "task.diagnostic"]
        return [[event.get(key) for key in ("type", "data", "set", "append")] for event in shown]

    assert effects(task) == effects(local)


def test_more_than_a_request_or_the_buffer_holds_arrives_whole(site, task):
    text = "\U0001f600" * 200_000 + "x" * 4_000_000
    with claim(site, task) as run:
        run.write(text)
        for number in range(2500):
            run.log(str(number))
    assert taskevents.snapshot(task).state["text"] == {"output": text}
    assert [event.data["message"] for event in events(task, "task.log")] == [str(n) for n in range(2500)]


def test_it_rides_out_a_server_restart(web, task):
    server = web("daphne")
    with claim(server, task) as run:
        run.write("before ")
        wait_for(lambda: taskevents.snapshot(task).state["text"])
        server.kill()
        run.write("during ")
        restart = threading.Thread(target=server.start)
        restart.start()
        run.checkpoint(n=1)
        run.write("after")
        restart.join()
    final = state(task)
    assert (final["status"], final["attempt"]) == ("completed", 1)
    assert final["text"] == {"output": "before during after"}


def test_lost_answers_double_nothing(gateway, task):
    def lose_every_other(forward):
        answer = forward()
        return (502, b"Bad Gateway") if len(gateway.paths) % 2 else answer

    gateway.meddle = lose_every_other
    with claim(gateway, task) as run:
        for number in range(5):
            run.write(str(number))
            run.emit("saved", number)
    assert types(task) == ["created", "started", *["text", "saved"] * 5, "completed"]
    assert state(task)["text"] == {"output": "01234"}


def test_patience_runs_out_loudly(gateway, task):
    gateway.meddle = lambda forward: forward()
    with pytest.raises(remote.Unreachable, match="answered 503"), claim(gateway, task, patience=0.2):
        gateway.meddle = lambda forward: (503, b"")
    assert state(task)["status"] == "running"
    assert "taskevents-remote" not in [thread.name for thread in threading.enumerate()]


def test_a_redirect_is_not_followed(gateway, task):
    gateway.meddle = lambda forward: (302, b"")
    with pytest.raises(remote.Refused, match="answered 302"), claim(gateway, task):
        pass
    assert len(gateway.paths) == 1


def test_a_silent_run_keeps_its_lease(site, transactional_db):
    with claim(site, task := taskevents.create("train", lease=3)):
        first = Attempt.objects.get().lease_until
        wait_for(lambda: Attempt.objects.get().renewed_at > first)
    assert types(task) == ["created", "started", "completed"]


@pytest.mark.parametrize("force", [False, True])
def test_a_cancel_stops_the_block(site, task, force):
    with claim(site, task) as run:
        taskevents.cancel(task, force=force)
        try:
            wait_for(lambda: run.progress(1))
        finally:
            if not force:
                run.log("Tidied up")
    assert state(task)["status"] == "cancelled"
    assert len(events(task, "task.log")) == (0 if force else 1)


def test_a_replaced_run_is_stopped_and_commits_nothing(site, task):
    with claim(site, task) as run:
        testing.lose_worker(task)
        run.emit("late")
        pytest.fail("The fact was not refused.")
    assert types(task) == ["created", "started", "retrying"]


def test_exceptions_mean_what_they_do_locally(site, task):
    for error in (taskevents.Retry(after=5), KeyboardInterrupt(), taskevents.Failure("Too hot")):
        with pytest.raises(type(error)), claim(site, task):
            raise error
    released, lost = events(task, "task.retrying")
    assert (released.data["error"], lost.data["error"]["code"]) == (None, "worker_lost")
    assert state(task)["error"] == {"code": "error", "message": "Too hot"}


def test_async_code_and_ordinary_logging(site, task):
    logger = logging.Logger("trainer")
    logger.addHandler(Handler())

    async def work(claimed):
        async with claimed as run:
            await asyncio.gather(*(run.aemit("saved", number) for number in range(3)))
            logger.warning("Fan %d is slow", 2)
            await run.acomplete("done")
            with pytest.raises(taskevents.Finished):
                run.log("Too late")

    async_to_sync(work)(claim(site, task))
    assert types(task) == ["created", "started", "saved", "saved", "saved", "diagnostic", "completed"]
    assert Event.objects.get(type="task.diagnostic").diagnostics == "WARNING trainer: Fan 2 is slow"


def test_a_refused_fact_raises_and_the_run_goes_on(site, task):
    with claim(site, task) as run:
        run.write("a")
        with pytest.raises(taskevents.InvalidPayload, match="reserved"):
            run.emit("task.completed")
        with pytest.raises(taskevents.InvalidPayload, match="would not come back"):
            run.checkpoint(shape=(2, 3))
        run.write("b")
    assert (state(task)["status"], state(task)["text"]) == ("completed", {"output": "ab"})


def test_a_token_that_expires_is_never_taken_for_success(site, task):
    with pytest.raises(remote.Refused, match="expired"), claim(site, task) as run:
        run._link.token = taskevents.worker_token(task, age=0.001)
        wait_for(lambda: run._stop)
    assert state(task)["status"] == "running"


def test_refusals_on_entry(site, task):
    url, token = address(site, task), taskevents.worker_token(task)
    for bad_url, bad_token, error, complaint in [
        (url, taskevents.token(task), remote.Refused, "worker token"),
        (url, "two\nlines", taskevents.InvalidPayload, "characters"),
        (url.replace("/tasks/", "/jobs/"), token, remote.Refused, "answered 404"),
        (url.removeprefix("http://"), token, taskevents.InvalidPayload, "must be like"),
        (f"{site.url}/tasks/", token, taskevents.NotFound, "not a task id"),
        (f"http://127.0.0.1:{free_port()}/tasks/{task.id}/", token, remote.Unreachable, "did not answer"),
    ]:
        with pytest.raises(error, match=complaint), remote.claim(bad_url, bad_token, patience=0):
            pass
    with remote.claim(f" {url.rstrip('/')}\n", f"{token}\r\n"):
        with pytest.raises(taskevents.Busy) as busy, claim(site, task):
            pass
        assert busy.value.retry_after == 60
    with pytest.raises(taskevents.Finished), claim(site, task):
        pass
