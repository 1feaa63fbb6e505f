"""The description is valid, covers every endpoint, and is true of what they really answer."""

import contextlib
import io
import json
from types import ModuleType

import django.urls
import hypothesis
import pytest
import schemathesis
from django.core.management import call_command
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from django.urls import set_script_prefix
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.management.commands import spectacular
from drf_spectacular.settings import patched_settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import taskevents
from taskevents import urls
from taskevents.models import Event
from tests.packaging.documents import named_blocks
from tests.site import urls as site_urls
from tests.support.sessions import httpx_options

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
PATHS = [f"/tasks/{each.pattern}".replace("<str:task>", "{task}") for each in urls.urlpatterns]
PATHS.remove("/tasks/ws/")


def describe():
    arguments = ["--generator-class=taskevents.openapi.SchemaGenerator", "--format=openapi-json"]
    out = io.StringIO()
    call_command(spectacular.Command(), *arguments, "--validate", "--fail-on-warn", stdout=out)
    return json.loads(out.getvalue())


def test_it_is_valid_with_no_warnings_and_has_every_endpoint():
    described = describe()
    assert list(described["paths"]) == PATHS
    security = described["paths"]["/tasks/{task}/"]["get"]["security"]
    assert security == [{"cookieAuth": []}, {"taskTokenHeader": []}, {"taskToken": []}]


def test_the_sites_own_description_and_ours_leave_each_other_alone():
    assert SchemaGenerator().get_schema(public=True)["paths"] == {}
    ours = describe()
    drop_all = {"PREPROCESSING_HOOKS": [f"{__name__}.no_endpoints"], "CAMELIZE_NAMES": True}
    with patched_settings(drop_all):
        assert describe() == ours


def no_endpoints(endpoints):
    return []


def test_a_sub_path_is_the_server():
    set_script_prefix("/app")
    try:
        assert describe()["servers"] == [{"url": "/app"}]
    finally:
        set_script_prefix("/")


@pytest.fixture
def api(db, settings):
    for signal in (request_started, request_finished):  # As Django's test client does.
        signal.disconnect(close_old_connections)
    schema = schemathesis.openapi.from_dict(describe())
    schema.app = get_wsgi_application()
    yield schema
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


@pytest.fixture
def send(user):
    options = httpx_options(user)

    def send(case, task):
        if "{task}" in case.path:
            case.path_parameters = {"task": str(task.id)}
        headers = options["headers"]
        if "worker" in case.path:
            headers = {"Authorization": f"Bearer {taskevents.worker_token(task)}"}
        response = case.call(headers=headers, cookies=options["cookies"])
        case.validate_response(response, checks=CHECKS)
        return response

    return send


def eventful(user):
    """A task whose state has something in every key that a live one can."""
    task = taskevents.create("import", owner=user, max_attempts=2)
    taskevents.create("child", parent=task)
    with contextlib.suppress(taskevents.Retry), taskevents.claim(task) as run:
        with run.step("read"):
            run.progress(1, None, "Reading")
        run.write("Text")
        run.log("A line")
        run.metric(loss=float("nan"), step=1)
        run.emit("saved", [1])
        run.update(rows=1)
        run.pose("send", {"question": "Send?"}, timeout=600)
        raise taskevents.Retry(after=0)
    return task


@pytest.mark.parametrize("path", PATHS)
def test_generated_requests_get_described_answers(api, send, user, path):
    (operation,) = api[path].values()
    statuses = set()

    @hypothesis.settings(
        max_examples=10,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(operation.as_strategy())
    def fuzz(case):
        task = eventful(user) if "worker" not in path else taskevents.create("train")
        # Left to chance, no request would get past these.
        if "worker" in path and "claim" not in path:
            send(api["/tasks/{task}/worker/claim/"]["POST"].Case(body={"run": "first"}), task)
            case.body |= {"run": "first"} | ({"after": 0} if "after" in case.body else {})
        elif "answer" in path:
            case.body["prompt"] = "send"
        elif "poll" in path:
            case.body["tasks"] |= {str(task.id): {}, task.id.hex: {"after": "0"}}
        statuses.add(send(case, task).status_code)

    fuzz()
    assert 200 in statuses


def test_endings_frames_and_refusals_are_described(api, send, user):
    def status(path, task, **parts):
        (operation,) = api[f"/tasks/{path}"].values()
        return send(operation.Case(**parts), task).status_code

    task = eventful(user)
    assert status("{task}/worker/claim/", task, body={"run": "first"}) == 200
    assert status("{task}/worker/claim/", task, body={"run": "second"}) == 409
    calls = [{"call": "step_started", "name": "Open"}, {"call": "progress", "current": 1, "total": 2}]
    assert status("{task}/worker/report/", task, body={"run": "first", "after": 0, "calls": calls}) == 200
    assert status("{task}/worker/report/", task, body={"run": "first", "after": 9, "calls": []}) == 409
    assert status("poll/", task, body={"tasks": {str(task.id): {}, "nonsense": {}}}) == 200
    assert (
        status("{task}/worker/finish/", task, body={"run": "first", "after": 2, "outcome": "failed"}) == 200
    )
    assert status("{task}/worker/renew/", task, body={"run": "first"}) == 409
    assert status("{task}/answer/", task, body={"prompt": "send", "value": 1}) == 409
    assert status("{task}/events/", task) == status("", task) == 200
    assert status("{task}/stream/", task, headers={"Last-Event-ID": taskevents.snapshot(task).cursor}) == 204
    assert status("{task}/", taskevents.create("foreign")) == 404
    assert status("{task}/cancel/", task, body={"reason": "x" * 2**20}) == 413
    Event.objects.filter(task=task, seq=1).delete()
    assert status("{task}/events/", task) == 410


def test_the_documented_view_serves_it(client, settings):
    module = ModuleType("urls_with_description")
    vars(module).update(path=django.urls.path, urlpatterns=[*site_urls.urlpatterns])
    exec(named_blocks("docs/openapi.md")["urls.py"], vars(module))
    settings.ROOT_URLCONF = module
    assert client.get("/tasks.yaml", {"format": "json"}).json() == describe()
