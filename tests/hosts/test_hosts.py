"""One scenario against the installed wheel, in each host site."""

import contextlib
import json
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from httpx_sse import connect_sse
from playwright.sync_api import expect
from websockets.sync.client import connect

import taskevents.remote
from tests.hosts import hosts
from tests.hosts.proxies import Nginx
from tests.support.waiting import TIMEOUT

PREFIX = "work/items/"
PLANNED_FAILURE = r"Traceback.*\n(  .*\n)+ConnectionError\n"
CARD = "main [data-part=card]"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("set_up", [hosts.on_wsgi, hosts.at_a_sub_path, hosts.with_channels])
def test_host(set_up, tmp_path, managed, database, page):
    host = hosts.Host(tmp_path, managed)
    set_up(host, database)
    refused = []
    page.on("response", lambda response: response.status >= 400 and refused.append(response.url))

    log_in(page, host.url)
    job = run_a_job_to_its_approval(host, page)
    only_the_right_people_see_it(host, job)
    approve(host, page, job)
    a_deadline_passes(page)
    cancel(page)
    a_remote_worker_reports(host, page)
    a_request_rolls_back(host, page)
    the_list_is_paged(host)
    if host.has_consumers:
        its_own_consumers_still_work(host)
        a_proxy_refuses_upgrades_and_compresses(host, page)
    if host.has_admin:
        the_admin_shows_the_timeline(host, page, job)
    page.close()
    assert refused == []
    the_commands_work(host, job)
    for process in host.processes:
        assert not re.search(r"Traceback|Warning:", re.sub(PLANNED_FAILURE, "", process.log)), process.log


def log_in(page, url):
    page.goto(url)
    page.fill("[name=username]", "ada@example.test")
    page.fill("[name=password]", "password")
    page.click("button")


def start(page, kind):
    before = page.url
    page.click(f"button[value={kind}]")
    page.wait_for_url(lambda url: url != before)
    return SimpleNamespace(
        id=page.url.split("/")[-2], **page.evaluate("({...document.querySelector('main').dataset})")
    )


def wait_for_connection(page, kind):
    page.wait_for_function(f"document.querySelector('main task-progress').view?.connection === '{kind}'")


def expect_status(page, status):
    expect(page.locator(CARD)).to_have_attribute("data-status", status, timeout=3000 * TIMEOUT)


def api(host, name=None, url=None):
    headers = {"Authorization": f"Token {host.api_tokens[name]}"} if name else {}
    return httpx.Client(
        base_url=(url or host.url) + PREFIX, headers=headers, timeout=TIMEOUT, trust_env=False
    )


@contextlib.contextmanager
def streamed(client, task):
    """The events of one response. httpx asks for gzip."""
    with connect_sse(client, "GET", f"{task.id}/stream/", params={"after": 0, "token": task.token}) as source:
        assert source.response.headers.get("Content-Encoding", "identity") == "identity"
        yield (message.json() for message in source.iter_sse() if message.event == "message" and message.data)


def run_a_job_to_its_approval(host, page):
    job = start(page, "job")
    expect_status(page, "pending")
    wait_for_connection(page, "live" if host.pushes else "polling")
    host.start("django", "db_worker", "--no-startup-delay", "--interval", "0.1")
    for place in ("main", "task-tray"):
        question = page.locator(f"{place} [data-part=question]")
        expect(question).to_have_text("Send <b>3</b> invoices?", timeout=3000 * TIMEOUT)
    return job


def only_the_right_people_see_it(host, job):
    for name, sees in {"ada": True, "colleague": host.shares_within_organisation, "stranger": False}.items():
        with api(host, name) as client:
            for path in ("", "events/", "rights/"):
                assert client.get(f"{job.id}/{path}").status_code == (200 if sees else 404)
            assert (job.id in client.get("").text) == sees
            if name != "ada":
                answer = client.post(f"{job.id}/answer/", json={"prompt": "send", "value": False})
                assert answer.status_code == (403 if sees else 404)
            if host.pushes:
                with connect(f"ws{host.url[4:]}{PREFIX}ws/", proxy=None) as socket:
                    socket.send(json.dumps({"op": "auth", "ticket": client.post("ticket/").json()["ticket"]}))
                    socket.send(json.dumps({"op": "subscribe", "task": job.id}))
                    assert json.loads(socket.recv(TIMEOUT))["op"] == ("snapshot" if sees else "error")
    with api(host) as anonymous:
        assert anonymous.get("").status_code == 401
        assert anonymous.get(f"{job.id}/").status_code == 404
        assert anonymous.get(f"{job.id}/", params={"token": job.token}).json()["name"] == "send_invoices"


def approve(host, page, job):
    forged = page.request.post(f"{host.url}{PREFIX}{job.id}/cancel/", data={})
    assert (forged.status, "CSRF" in forged.text()) == (403, True)
    with api(host) as client, streamed(client, job) as stream:
        events = [next(stream)]
        page.locator(CARD).get_by_role("button", name="Approve").click()
        events += stream
    assert (events[-1]["type"] == "task.completed") == host.pushes
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert abs(datetime.fromisoformat(events[0]["at"]) - datetime.now(UTC)) < timedelta(minutes=10)
    expect_status(page, "completed")
    state = page.evaluate("document.querySelector('main task-progress').view.state")
    assert state["result"] == {"total": 30, "approved": "ada@example.test", "invoices": 3}
    assert (state["text"], state["retries"]) == ({"output": "Sent"}, 1)


def a_deadline_passes(page):
    start(page, "late")
    expect_status(page, "failed")


def cancel(page):
    start(page, "idle")
    page.locator(CARD).get_by_role("button", name="Cancel").click()
    expect_status(page, "cancelled")


def a_remote_worker_reports(host, page):
    task = start(page, "idle")
    with taskevents.remote.claim(f"{host.url}{PREFIX}{task.id}/", task.workerToken) as run:
        run.progress(1, 2, "From afar")
        expect(page.locator(CARD)).to_contain_text("From afar")
    expect_status(page, "completed")


def a_request_rolls_back(host, page):
    form = {"kind": "bad", "csrfmiddlewaretoken": page.input_value("[name=csrfmiddlewaretoken]")}
    assert page.request.post(f"{host.url}invoices/", form=form).status == 404
    with api(host, "ada") as client:
        assert client.get("", params={"name": "rolled back"}).json()["results"] == []


def the_list_is_paged(host):
    with api(host, "ada") as client:
        first = client.get("", params={"limit": 3, "parent": "none"}).json()
        assert first["next"].startswith(host.url + PREFIX)
        listed = first["results"] + client.get(first["next"]).json()["results"]
    assert [task["name"] for task in listed] == ["idle", "idle", "late", "send_invoices"]
    assert abs(datetime.fromisoformat(listed[0]["created_at"]) - datetime.now(UTC)) < timedelta(minutes=10)


def the_admin_shows_the_timeline(host, page, job):
    page.goto(f"{host.url}staff/taskevents/task/")
    page.locator(f"#result_list a[href*='{job.id}']").first.click()
    for shown in ("ada@example.test", "ConnectionError", "task.completed"):
        expect(page.locator("#content")).to_contain_text(shown)
    for path, said in {"dashboard/": "send_invoices", f"{job.id}/export/": "task.completed"}.items():
        assert said in page.request.get(f"{host.url}staff/taskevents/task/{path}").text()


def its_own_consumers_still_work(host):
    with connect(f"ws{host.url[4:]}chat/ws/", proxy=None) as socket:
        socket.send("hello")
        assert socket.recv(TIMEOUT) == "hello"


def a_proxy_refuses_upgrades_and_compresses(host, page):
    faults = "if ($http_upgrade) { return 403; } gzip on; gzip_types *; gzip_proxied any; gzip_min_length 0;"
    url = host.managed(Nginx(host.ports, host.static, {"proxy_pass ": f"{faults} proxy_pass "})).url + "/"
    page.goto(url)
    task = start(page, "idle")
    wait_for_connection(page, "polling")
    with api(host, url=url) as client, streamed(client, task) as stream:
        assert client.get(f"{task.id}/", params={"token": task.token}).headers["Content-Encoding"] == "gzip"
        with taskevents.remote.claim(f"{url}{PREFIX}{task.id}/", task.workerToken) as run:
            run.emit("unbuffered")
            assert any(event["type"] == "unbuffered" for event in stream)
        assert [event["type"] for event in stream] == ["task.completed"]
    expect_status(page, "completed")


def the_commands_work(host, job):
    examined = host.manage("taskevents", "doctor", "--url", host.url)
    verdicts = dict(re.findall(r"^(\w+) +(\w+) ", examined, re.MULTILINE))
    pushed = dict.fromkeys(["layer", "sse", "socket"], "ok" if host.pushes else "off")
    assert verdicts.items() >= ({"database": "ok", "http": "ok", "scripts": "ok"} | pushed).items()
    output = host.manage("wind_up", job.id)
    assert "completed  {" in output
    assert output.endswith("Left: [0, 0]\n")
