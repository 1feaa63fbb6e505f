"""The HTTP API, in this process."""

import base64
import json
import uuid

import pytest
from django.contrib.auth.models import Permission
from django.test import Client

import taskevents
from taskevents import clock, tokens, urls
from taskevents.models import Event, Task
from tests.live.viewers import View
from tests.live.workers import emit_bulk

pytestmark = [pytest.mark.every_database, pytest.mark.django_db]


@pytest.fixture
def client(client, user):
    client.force_login(user)
    return client


def post(client, path, body):
    return client.post(f"/tasks/{path}/", body, content_type="application/json")


def problem(response):
    body = response.json()
    assert response["Content-Type"] == "application/problem+json"
    assert body["status"] == response.status_code and body["title"] and body["detail"]
    return response.status_code, body["code"]


def listed(client, **filters):
    return [result["name"] for result in client.get("/tasks/", filters).json()["results"]]


def poll(client, tasks):
    return post(client, "poll", {"tasks": {str(key): value for key, value in tasks.items()}}).json()["frames"]


def test_a_snapshot_equals_its_events(client, task):
    with taskevents.claim(task) as run:
        run.write("NUL \0, half \ud83d and a line\u2028")
        run.emit("row", {"big": 2**60, "nan": float("nan")})
    response, view = client.get(f"/tasks/{task.id}/"), View()
    view.take({"op": "events", **client.get(f"/tasks/{task.id}/events/").json()})
    place = {"task": str(task.id), "name": "import", "seq": view.seq, "cursor": view.cursor}
    assert response.json() == place | {"state": view.state}
    assert view.state["text"] == {"output": "NUL \0, half \ud83d and a line\u2028"}
    assert view.data("row") == [{"big": str(2**60), "nan": "NaN"}]
    assert (response["Cache-Control"], response["X-Content-Type-Options"]) == ("no-store", "nosniff")


def test_an_id_may_be_spelled_in_any_usual_way(client, task):
    for spelled in (str(task.id).upper(), task.id.hex, f" {task.id} ", f"{{{task.id}}}"):
        assert client.get(f"/tasks/{spelled}/").json()["task"] == str(task.id)
    assert problem(client.get("/tasks/seven/")) == (404, "not_found")


@pytest.mark.parametrize("limit", [1, 4, 5, 12])
def test_pages_of_events_join_up(client, task, limit):
    emit_bulk(task, 11, size=1)
    view, more = View(), True
    while more:
        page = client.get(f"/tasks/{task.id}/events/", {"after": view.cursor, "limit": limit}).json()
        assert len(page["events"]) == min(limit, 12 - view.seq) and page["head"] == 12
        view.take({"op": "events", **page})
        more = page["more"]
    view.assert_current(task)
    for after in (view.cursor, f" {view.cursor.upper()} ", 12):
        page = client.get(f"/tasks/{task.id}/events/", {"after": after}).json()
        assert page == {"events": [], "head": 12, "more": False}


def test_a_page_is_bounded_in_bytes(client, task):
    emit_bulk(task, 25, size=200_000)
    response = client.get(f"/tasks/{task.id}/events/")
    assert response.json()["more"] and 4 * 2**20 < len(response.content) < 4.25 * 2**20


@pytest.mark.parametrize(("path", "most"), [("", 200), ("{}/events/", 10_000)])
def test_the_page_size_has_a_limit(client, task, path, most):
    url = "/tasks/" + path.format(task.id)
    assert client.get(url, {"limit": f" {most} "}).status_code == 200
    for limit in (most + 1, 0, -1, "1.5", "ten", "²", "9" * 5000):
        response = client.get(url, {"limit": limit})
        assert problem(response) == (400, "invalid") and f"{most:,}" in response.json()["detail"]


def test_history_that_cannot_be_continued_gives_a_snapshot(client, task):
    emit_bulk(task, 9, size=1)

    def reason(after):
        response = client.get(f"/tasks/{task.id}/events/", {"after": after})
        assert problem(response) == (410, "gap")
        assert response.json()["snapshot"]["state"] == taskevents.snapshot(task).state
        assert poll(client, {task.id: {"after": after}})[0]["reason"] == response.json()["reason"]
        return response.json()["reason"]

    assert [reason(after) for after in (11, "10-000000", "3-000000")] == ["forked"] * 3
    Event.objects.filter(task=task, seq=5).delete()
    before_the_hole = client.get(f"/tasks/{task.id}/events/").json()
    assert [event["seq"] for event in before_the_hole["events"]] == [1, 2, 3, 4] and before_the_hole["more"]
    assert reason(4) == "missing"


def test_one_bad_task_does_not_spoil_a_poll(client, task, user, stranger):
    fresh, miscounted = (taskevents.create("other", owner=user) for _ in range(2))
    foreign, shared, lapsed = (taskevents.create("other", owner=stranger) for _ in range(3))
    asked = {
        task.id: {"after": 0},
        fresh.id: None,
        miscounted.id: {"after": "first"},
        foreign.id: {},
        shared.id: {"token": taskevents.token(shared)},
        lapsed.id: {"token": tokens.sign("token", lapsed.id.hex, -1)},
        "seven": {},
    }
    *frames, heartbeat = poll(client, asked)
    answers = {frame["task"]: frame.get("code", frame["op"]) for frame in frames}
    expected = ["events", "snapshot", "invalid", "not_found", "snapshot", "token_expired", "not_found"]
    assert answers == dict(zip(map(str, asked), expected, strict=True))
    assert heartbeat["heads"] == {str(each.id): 1 for each in (task, fresh, shared)}


def test_a_poll_takes_200_tasks(client):
    tasks = {str(uuid.uuid4()): {} for _ in range(200)}
    assert len(poll(client, tasks)) == 201
    response = post(client, "poll", {"tasks": tasks | {str(uuid.uuid4()): {}}})
    assert problem(response) == (400, "invalid") and "200" in response.json()["detail"]


@pytest.mark.parametrize("path", ["poll", "{}/cancel", "{}/answer"])
def test_a_request_may_have_one_mebibyte(client, task, path):
    body = json.dumps({"tasks": {}, "prompt": "none", "value": 1})
    assert problem(post(client, path.format(task.id), body.ljust(2**20 + 1))) == (413, "too_large")
    assert taskevents.snapshot(task).seq == 1
    assert post(client, path.format(task.id), body.ljust(2**20)).status_code in (200, 404)


def test_a_lower_limit_of_the_site_holds_and_is_named(client, task, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 100
    response = post(client, f"{task.id}/cancel", {"reason": "x" * 100})
    assert problem(response) == (413, "too_large") and "DATA_UPLOAD_MAX_MEMORY_SIZE" in response.text


def test_a_wrong_method_is_told_the_right_ones(client, task):
    response = client.get(f"/tasks/{task.id}/cancel/")
    assert problem(response) == (405, "method_not_allowed") and "POST" in response["Allow"]


def test_a_socket_that_was_not_upgraded_is_told_why_and_logs_nothing(client, caplog):
    assert problem(client.get("/tasks/ws/")) == (426, "upgrade_required")
    assert not caplog.records


def test_only_changes_need_a_csrf_token(user, task):
    client = Client(enforce_csrf_checks=True)
    client.force_login(user)
    assert post(client, "ticket", {}).json()["expires_in"] == 60
    assert poll(client, {task.id: {}})[0]["op"] == "snapshot"
    for action in ("cancel", "answer"):
        assert problem(post(client, f"{task.id}/{action}", {"prompt": "a", "value": 1})) == (403, "forbidden")
    assert taskevents.snapshot(task).seq == 1


@pytest.mark.parametrize(
    "content_type", ["application/json", "application/x-www-form-urlencoded", "text/plain"]
)
def test_cancel_records_who_and_why_whatever_the_content_type(client, task, user, content_type):
    response = client.post(f"/tasks/{task.id}/cancel/", '{"reason": "Wrong file"}', content_type=content_type)
    assert response.json()["state"]["status"] == "cancelled"
    ending = Event.objects.get(task=task, seq=2)
    assert (ending.by, ending.data) == (user, {"reason": "Wrong file"})
    assert post(client, f"{task.id}/cancel", "").json() == response.json()


def test_a_bad_reason_cancels_nothing(client, task):
    for body in ({"reason": 7}, {"reason": "x" * 1001}, "[]", "{"):
        assert problem(post(client, f"{task.id}/cancel", body)) == (400, "invalid")
    assert taskevents.snapshot(task).seq == 1


def test_the_first_answer_wins(client, task, user):
    def answer(**body):
        return post(client, f"{task.id}/answer", body)

    with taskevents.claim(task) as run:
        run.pose("send", {"input": "json"})
        assert listed(client, waiting_for_me="true") == ["import"]
        (prompt,) = client.get(f"/tasks/{task.id}/rights/").json()["answer"]
        assert problem(answer(prompt="send")) == (400, "invalid")
        assert problem(answer(prompt="send", value="x" * 300_000)) == (400, "invalid")
        assert problem(answer(prompt="other", value=1)) == (404, "not_found")
        assert answer(prompt=prompt.upper(), value=None).json()["state"]["prompts"] == {}
        assert problem(answer(prompt="send", value=2)) == (409, "conflict")
        assert listed(client, waiting_for_me="true") == []
        reply = run.ask("send", {"input": "json"})
        assert (reply.value, reply.by) == (None, user)
    assert problem(answer(prompt="send", value=3)) == (409, "finished")


def test_an_ended_task_offers_no_cancel(client, task):
    assert client.get(f"/tasks/{task.id}/rights/").json() == {"cancel": True, "answer": []}
    taskevents.cancel(task)
    assert client.get(f"/tasks/{task.id}/rights/").json() == {"cancel": False, "answer": []}


def test_the_list_filters(client, user, stranger):
    parent = taskevents.create("parent", owner=user, subject=stranger)
    taskevents.cancel(taskevents.create("child", parent=parent))
    taskevents.create("foreign", owner=stranger)
    assert listed(client) == listed(client, status=" ", name="") == listed(client, status=",")
    assert sorted(listed(client)) == ["child", "parent"]
    assert listed(client, status=" Active ") == listed(client, parent="None") == ["parent"]
    assert listed(client, status="failed, CANCELLED,") == listed(client, parent=parent.id) == ["child"]
    assert listed(client, name=" child ") == ["child"]
    assert sorted(listed(client, subject=f"auth.User: {stranger.pk}")) == ["child", "parent"]
    assert listed(client, subject=f"auth.user:{user.pk}") == []
    user.user_permissions.add(
        Permission.objects.get(codename="view_task", content_type__app_label="taskevents")
    )
    assert len(listed(client)) == 3 and sorted(listed(client, mine="Yes")) == ["child", "parent"]
    for name in ("status", "subject", "parent", "mine", "waiting_for_me", "before"):
        assert problem(client.get("/tasks/", {name: "perhaps"})) == (400, "invalid")


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_list_pages_through_ties_and_new_tasks(client, user, settings, use_tz):
    settings.USE_TZ = use_tz
    tasks = [taskevents.create("import", owner=user) for _ in range(7)]
    Task.objects.filter(pk__in=[task.pk for task in tasks[1:6]]).update(created_at=tasks[3].created_at)
    seen, url = [], "/tasks/?limit=2&name=import"
    while url:
        page = client.get(url).json()
        seen, url = seen + [result["task"] for result in page["results"]], page["next"]
        taskevents.create("import", owner=user)
    assert sorted(seen) == sorted(str(task.id) for task in tasks)


@pytest.mark.parametrize("path", ["", "{}/", "{}/events/", "{}/stream/", "{}/stream/?format=html"])
def test_every_read_settles_a_passed_deadline(client, user, monkeypatch, path):
    task = taskevents.create("import", owner=user, deadline=60)
    monkeypatch.setattr(clock, "offset", 61)
    assert b"did not finish by its deadline" in client.get("/tasks/" + path.format(task.id)).content


def test_without_the_wrapper_a_stream_is_the_backlog(client, task):
    taskevents.cancel(task)
    url, ending = f"/tasks/{task.id}/stream/", Event.objects.get(task=task, seq=2)
    retry, *messages = client.get(url, {"after": 0}, headers={"Last-Event-ID": "1"}).text.split("\n\n")
    assert retry.startswith("retry: ") and messages[0] == f"id: {ending.cursor}\ndata: {ending.body}"
    assert "event: end" in messages[1]
    assert client.get(url, headers={"Last-Event-ID": ending.cursor}).status_code == 204
    assert '"reason":"forked"' in client.get(url, headers={"Last-Event-ID": "2-000000"}).text
    assert (
        problem(client.get(url, {"after": "x"}))
        == problem(client.get(url, {"format": "x"}))
        == (400, "invalid")
    )


def statuses_with_only_token_authentication(user, task):
    client = Client(enforce_csrf_checks=True)
    anonymous = client.get("/tasks/")
    client.force_login(user)
    responses = [anonymous, post(client, "ticket", {}), post(client, f"{task.id}/cancel", {})]
    return [response.status_code for response in responses], anonymous["WWW-Authenticate"]


def test_a_session_counts_on_a_site_whose_api_takes_only_tokens(spawn, user, task):
    classes = {"DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"]}
    site = spawn(
        statuses_with_only_token_authentication, user, task, env={"SETTINGS": {"REST_FRAMEWORK": classes}}
    )
    assert site.result() == ([401, 200, 403], "Token")


def test_a_password_is_no_way_in_on_a_site_that_has_not_chosen_that(user):
    basic = "Basic " + base64.b64encode(b"alice:password").decode()
    assert problem(Client().get("/tasks/", headers={"Authorization": basic})) == (403, "unauthenticated")


def test_the_endpoints_stay_out_of_the_sites_schema():
    assert {pattern.callback.view_class.schema for pattern in urls.urlpatterns} == {None}
