"""Faults that users of similar products have reported, as a viewer sees them."""

import json
import time
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone
from playwright.sync_api import expect

import taskevents
from taskevents.models import ENDINGS, Task
from tests.browser.pages import (
    expect_connection,
    npm_file,
    part,
    press_and_hold_request,
    show,
    site_variables,
)
from tests.support.ports import free_port
from tests.support.programs import find_program
from tests.support.waiting import wait_for

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    gzip on; gzip_types *; gzip_min_length 1;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_set_header Host $http_host; }}
    }}
}}
"""


def work_for_ever(task_id):
    with taskevents.claim(task_id) as run:
        run.progress(1, 2, "Halfway")
        time.sleep(600)


def test_an_unknown_a_deleted_and_an_untaken_task(site, page, user, task):
    untaken = taskevents.create("untaken", owner=user, deadline=timezone.now() + timedelta(seconds=3))
    show(page, site.url, task, untaken)
    deleted, queued = page.locator("task-progress").all()
    expect_connection(page, "live")
    expect(part(deleted, "status")).to_have_text("Queued")
    unknown = """async () => {
        const {client} = document.querySelector("task-progress");
        return client.watch(crypto.randomUUID()).finished().catch(error => error.code);
    }"""
    assert page.evaluate(unknown) == "not_found"
    Task.objects.filter(pk=task.pk).delete()
    expect(part(deleted, "notice")).to_contain_text("does not exist")
    expect(part(deleted, "cancel")).to_be_hidden()
    expect(part(queued, "status")).to_have_text("Failed")
    assert queued.evaluate("element => element.view.state.error.code") == "deadline_exceeded"


def test_a_killed_worker_is_shown_as_lost(site, page, user, spawn):
    task = taskevents.create("import", owner=user, lease=2)
    worker = spawn(work_for_ever, task.id)
    show(page, site.url, task)
    expect(part(page, "message")).to_have_text("Halfway")
    worker.kill()
    expect(part(page, "status")).to_have_text("Failed")
    error = taskevents.snapshot(task.id).state["error"]
    assert error["code"] == "worker_lost"
    expect(part(page, "error")).to_have_text(error["message"])


def test_a_restart_under_200_viewers(web, page, process, task):
    npm_file("ws")
    server = web(env=site_variables())
    node = find_program("node", package="nodejs")
    crowd = process(
        node, "tests/browser/crowd.js", f"{server.url}/tasks/", task.id, taskevents.token(task), 200
    )
    show(page, server.url, task)
    expect_connection(page, "live")
    crowd.wait_for_log("all live 1", timeout=90)
    server.kill()
    expect(part(page, "notice")).to_contain_text("Reconnecting")
    server.start()
    with taskevents.claim(task.id) as run:
        crowd.wait_for_log("all live 2", timeout=90)
        expect(part(page, "notice")).to_be_hidden()
        run.complete("done")
    expect(part(page, "result")).to_have_text("done")
    outcome = json.loads(crowd.check().splitlines()[-1])
    assert outcome["results"] == ["done"] * 200
    tries = sorted(outcome["tries"])
    assert tries[180] - tries[20] > 1500, "The middle four fifths came back within 1.5 s of each other."


def test_a_proxy_that_refuses_upgrades_and_compresses(web, page, process, task, tmp_path):
    server, port = web(env=site_variables("django.middleware.gzip.GZipMiddleware")), free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=server.url))
    nginx = process(find_program("nginx", package="nginx-light"), "-p", tmp_path, "-c", "nginx.conf")
    nginx.wait_until((tmp_path / "nginx.pid").exists)
    with page.expect_response("**/client.js") as script:
        show(page, f"http://127.0.0.1:{port}", task)
    assert script.value.headers["content-encoding"] == "gzip"
    expect_connection(page, "polling")
    page.evaluate(
        """task => {
            window.seen = [];
            const source = new EventSource(`/tasks/${task}/stream/`);
            source.onopen = () => seen.push("open");
            source.onmessage = ({data}) => seen.push(JSON.parse(data).type ?? "snapshot");
        }""",
        str(task.id),
    )
    wait_for(lambda: page.evaluate("seen") == ["open", "snapshot"])
    with taskevents.claim(task.id):
        wait_for(lambda: page.evaluate("seen") == ["open", "snapshot", "task.started"])
    expect(part(page, "status")).to_have_text("Completed")


def test_eight_tabs_of_twenty_tasks(site, page, user):
    tasks = [taskevents.create(f"task {number}", owner=user) for number in range(20)]
    tabs, sockets = [page.context.new_page() for _ in range(8)], []
    for tab in tabs:
        tab.on("websocket", lambda socket, tab=tab: sockets.append(tab))
        show(tab, site.url, *tasks)
        expect(tab.locator('[data-connection="live"]')).to_have_count(20)
    assert page.goto(site.url).ok
    taskevents.cancel(tasks[-1].id)
    for tab in tabs:
        expect(part(tab, "status").last).to_have_text("Cancelled")
    assert sockets == tabs


@pytest.mark.parametrize("waking", ["resume", "visibilitychange", "late timers"])
def test_a_page_catches_up_on_waking_though_its_socket_died_silently(site, page, task, waking):
    """Chromium won't freeze a page that Playwright drives, so the page's clock is stopped instead."""
    deaf = []

    def relay(socket):
        socket.connect_to_server().on_message(lambda frame: deaf or socket.send(frame))

    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.route_web_socket("**/ws/", relay)
    show(page, site.url, task)
    view = "document.querySelector('task-progress').view"
    wait_for(lambda: page.evaluate(f"{view}?.connection") == "live")
    deaf.append(True)
    with taskevents.claim(task.id) as run:
        run.complete("done")
    assert not page.evaluate(f"{view}.ended")
    if waking == "late timers":
        page.clock.set_system_time(2000)
        page.clock.run_for(2000)
    else:
        page.evaluate("name => document.dispatchEvent(new Event(name))", waking)
    wait_for(lambda: page.evaluate(f"{view}.ended"))


def test_a_logout_stops_delivery(web, page, task):
    server = web(env=site_variables(TICKET_AGE=3))
    show(page, server.url, task)
    expect_connection(page, "live")
    Session.objects.all().delete()
    expect(part(page, "notice")).to_contain_text("Sign in")
    taskevents.cancel(task.id)
    with page.expect_response("**/tasks/ticket/"):
        page.evaluate("document.querySelector('task-progress').client.wake()")
    expect(part(page, "card")).to_have_text("Updates have stopped. Sign in to see more.", use_inner_text=True)


@pytest.mark.parametrize("sockets", [True, False])
def test_a_token_that_expires_offline_is_replaced(site, http, new_context, task, sockets):
    page, client = new_context().new_page(), http(site)
    if not sockets:
        page.add_init_script("delete window.WebSocket")
    show(page, site.url, task, token_age=3, token_url=f"/token/{task.id}/")
    token = json.loads(page.locator('script[type="application/json"]').text_content())["token"]
    expect_connection(page, "live" if sockets else "polling")
    page.context.set_offline(True)
    expect(part(page, "notice")).to_contain_text("Reconnecting")
    with taskevents.claim(task.id) as run:
        run.write("written while offline")
        wait_for(lambda: client.get(f"/tasks/{task.id}/", params={"token": token}).is_error, interval=0.2)
        page.context.set_offline(False)
        expect(part(page, "text")).to_have_text("written while offline")
    expect(part(page, "status")).to_have_text("Completed")


def test_closing_a_tab_cancels_nothing(site, page, task):
    with taskevents.claim(task.id) as run:
        show(closing := page.context.new_page(), site.url, task)
        expect_connection(closing, "live")
        closing.close(run_before_unload=True)
        show(page, site.url, task)
        expect_connection(page, "live")
        run.update(still="working")
    expect(part(page, "status")).to_have_text("Completed")
    assert not taskevents.snapshot(task.id).state["cancel_requested"]


@pytest.mark.parametrize("first", ["cancel", "success", "whichever"])
def test_a_cancel_from_another_tab_races_success_to_one_ending(site, page, task, first):
    other = page.context.new_page()
    for tab in (page, other):
        tab.add_init_script("endings = []; addEventListener('taskevents:end', (end) => endings.push(end))")
        show(tab, site.url, task)
        expect_connection(tab, "live")
    with taskevents.claim(task.id) as run:
        send = press_and_hold_request(part(other, "cancel"), "**/cancel/")
        if first != "success":
            send()
        if first == "cancel":
            expect(part(page, "status")).to_have_text("Cancelling")
        run.update(last="step")
    if first == "success":
        with other.expect_response("**/cancel/") as late:
            send()
        assert late.value.json()["state"]["status"] == "completed"
        expect(part(other, "cancel")).not_to_have_attribute("aria-disabled", "true")
    status = taskevents.snapshot(task.id).state["status"]
    assert status == {"cancel": "cancelled", "success": "completed"}.get(first, status)
    for tab in (page, other):
        expect(part(tab, "status")).to_have_text(status.capitalize())
        expect(part(tab, "notice")).to_be_hidden()
        assert tab.evaluate("endings.map(({detail}) => detail.state.status)") == [status]
    endings = {f"task.{ending}" for ending in ENDINGS}
    assert [event.type for event in taskevents.replay(task.id) if event.type in endings] == [f"task.{status}"]
