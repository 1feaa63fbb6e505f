"""The pages as an operator uses them: in Chromium, on daphne, under a strict CSP."""

import json

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

import taskevents
from taskevents import testing
from tests.admin import jobs
from tests.admin.pages import LIST, finished, lose, story, timeline
from tests.browser.pages import npm_file
from tests.site.models import Row
from tests.support.waiting import wait_for

MARKUP = '"><img src=x onerror=alert(1)></script></svg><b class=injected>'


def expect_live(page):
    expect(page.locator("#te-connection")).to_have_attribute("data-connection", "live")


def test_the_timeline_follows_a_task_and_keeps_what_is_open(page):
    task = taskevents.create("import")
    page.goto(timeline(task))
    expect_live(page)
    page.locator("#e1 summary").click()
    with taskevents.claim(task.id) as run:
        with run.step("Read"):
            run.progress(3, 10, "Reading rows")
            run.metric(rows=3)
            expect(page.locator("#figures")).to_contain_text("30%")
            expect(page.locator("h1 .te-status")).to_have_text("Running")
            expect(page.locator("#te-force_cancel")).to_be_visible()
        run.complete({"rows": 10})
    expect(page.locator("h1 .te-status")).to_have_text("Completed")
    expect(page.locator("#te-force_cancel")).to_have_count(0)
    expect(page.locator("#e1 pre")).to_be_visible()
    expect(page.locator("#e1 summary")).to_be_focused()
    followed = page.locator(".te-page").first.text_content().split()
    page.reload()
    assert "".join(followed) == "".join(page.locator(".te-page").first.text_content().split())


def test_the_list_is_live_and_keeps_its_selection(page):
    task, doomed = taskevents.create("import"), taskevents.create("doomed")
    page.goto(LIST)
    expect_live(page)
    page.locator(f"[value='{task.id}']").check()
    with taskevents.claim(task.id) as run:
        run.progress(1, 4, "Reading rows")
        expect(page.locator(f"#te-progress-{task.id}")).to_have_text("25% Reading rows")
    expect(page.locator(f"#te-status-{task.id}")).to_have_text("Completed")
    expect(page.locator(f"[value='{task.id}']")).to_be_checked()
    status = page.locator(f"#te-status-{doomed.id}")
    doomed.delete()
    expect(status).to_have_text("Deleted")


def test_pushes_outlive_a_token_but_not_a_logout(page, web):
    server = web(env={"TASKEVENTS": {"TICKET_AGE": 3}})
    task, frames = taskevents.create("slow"), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    page.goto(server.url + timeline(task))

    def received(text):
        return page.evaluate("true") and any(text in frame for frame in frames)

    wait_for(lambda: received("token_expired"))
    taskevents.emit(task, "after_the_token")
    wait_for(lambda: received("after_the_token"))
    Session.objects.all().delete()
    taskevents.emit(task, "secret")
    expect(page.get_by_text("Updates have stopped")).to_be_visible()
    expect(page.locator("#events")).not_to_contain_text("secret")


def test_an_outage_is_said_and_then_made_up_for(page):
    task = taskevents.create("import")
    page.goto(timeline(task))
    expect_live(page)
    page.route(
        "**/change/", lambda route: route.fulfill(status=502, content_type="text/html", body="Bad gateway")
    )
    taskevents.cancel(task)
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.unroute("**/change/")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("h1 .te-status")).to_have_text("Cancelled")
    expect(page.get_by_text("Reconnecting")).to_be_hidden()


def test_answering_and_bulk_cancelling_by_hand(page, admin_user):
    task = jobs.asks.using(owner=admin_user).enqueue({"question": "How?", "choices": ["post", 2]})
    testing.run_jobs()
    page.goto(timeline(task))
    page.get_by_role("link", name="Answer", exact=True).click()
    page.get_by_label("2", exact=True).check()
    page.get_by_label("Reason").fill("Finance agreed")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".te-event", has_text="task.answered")).to_contain_text(
        "go: 2 by admin Finance agreed"
    )

    page.goto(LIST)
    page.locator("#action-toggle").check()
    page.locator("[name=action]").first.select_option("cancel_selected")
    page.locator("[name=index]").first.click()
    page.get_by_label("Reason").fill("Wrong month")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(f"#te-status-{task.id}")).to_have_text("Cancelled")


def test_an_objects_page_on_another_site_is_live(page):
    row = Row.objects.create()
    task = taskevents.create("import", subject=row)
    page.goto(f"/office/testsite/row/{row.pk}/change/")
    expect_live(page)
    taskevents.cancel(task)
    expect(page.locator(".te-subject .te-status")).to_have_text("Cancelled")
    page.locator(".te-subject").get_by_text(str(task)).click()
    expect(page.locator("h1").last).to_contain_text("import")
    assert (
        page.locator("#content a[href^='/office/']").count() and not page.locator("[href^='/admin/']").count()
    )


def test_markup_stays_text(page, admin_user):
    row = Row.objects.create()
    task = taskevents.create(MARKUP, key=MARKUP, scope=MARKUP, subject=row, owner=admin_user)
    page.goto(timeline(task))
    with pytest.raises(taskevents.Failure), taskevents.claim(task.id) as run, run.step(MARKUP):
        run.progress(1, 2, MARKUP)
        run.write(MARKUP + "\ud800\0", stream=MARKUP)
        run.metric(**{MARKUP: 1})
        run.diagnose(MARKUP)
        for _ in range(2):
            run.emit(MARKUP, {MARKUP: MARKUP}, id=MARKUP)
        raise taskevents.Failure(MARKUP + "\ud800")
    expect(page.locator("#failure h2")).to_contain_text(MARKUP)
    assert not page.locator(".injected, img[src=x]").count()
    asking = jobs.asks.using(owner=admin_user).enqueue(
        {"question": MARKUP, "choices": [MARKUP], MARKUP: MARKUP}
    )
    testing.run_jobs()
    (prompt,) = taskevents.snapshot(asking).state["prompts"]
    for path in (
        timeline(task, f"?seq=3&q={MARKUP}"),
        timeline(asking),
        f"{LIST}{asking.id}/answer/{prompt}/",
        f"{LIST}?scope={MARKUP}",
        f"{LIST}dashboard/?name={MARKUP}",
        f"/office/testsite/row/{row.pk}/change/",
    ):
        page.goto(path)
        expect(page.locator("#content")).to_contain_text(MARKUP)
        assert not page.locator(".injected, img[src=x]").count()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_pages_are_accessible_and_fit(page, user, scheme, width):
    task = story(user)
    lose(task, 3)
    finished(failure="The file is empty.")
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    for path, ours in (
        (timeline(task, "?seq=9"), "#content"),
        (f"{LIST}dashboard/", "#content"),
        (LIST, ".te-progress, .te-status"),
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.evaluate(npm_file("axe-core/axe.min.js").read_text())
        report = page.evaluate("ours => axe.run(ours, {preload: false})", ours)
        assert report["passes"]
        assert not [(rule["id"], node["html"]) for rule in report["violations"] for node in rule["nodes"]]


def test_the_export_streams_under_asgi(site, http, admin_user):
    task = finished(events=3)
    response = http(site, admin_user).get(f"{LIST}{task.id}/export/")
    assert "Content-Length" not in response.headers
    assert [json.loads(line).get("seq") for line in response.text.splitlines()] == [None, 1, 2, 3, 4, 5, 6]
