"""Every part of <task-progress>, in Chromium against daphne and Redis."""

import re
from contextlib import suppress

import pytest
from playwright.sync_api import expect

import taskevents
from tests.browser.pages import expect_accessible, expect_connection, part, press_and_hold_request, show
from tests.support.sessions import log_in
from tests.support.waiting import wait_for

MARKUP = '</script><img src=x onerror="alert(1)">"\'&amp;{number}'
RECORD_EVENTS = """
    window.heard = [];
    for (const name of ["event", "end", "error"])
        document.addEventListener(`taskevents:${name}`, ({detail}) =>
            heard.push([name, detail.type ?? detail.code ?? detail.state.status]));
"""


def test_a_task_from_queue_to_result(site, page, task, same_as_first_paint):
    page.add_init_script(RECORD_EVENTS)
    show(page, site.url, task)
    expect_connection(page, "live")
    expect(part(page, "status")).to_have_text("Queued")
    same_as_first_paint()
    with taskevents.claim(task.id) as run:
        expect(page.locator("progress:indeterminate")).to_be_visible()
        same_as_first_paint()
        with run.step("Upload"), run.step("Resize"):
            run.progress(2900, 10_000, "Reading rows")
            run.write("Hello, ")
            run.write("other", stream="__proto__")
            run.write("world")
            taskevents.create("chunk", parent=task)
            expect(part(page, "figures")).to_have_text("Reading rows 2,900 of 10,000 29%")
            expect(part(page, "steps")).to_have_text("Upload \u203a Resize")
            expect(part(page, "children")).to_have_text("Queued: 1")
            expect(part(page, "text")).to_have_text(["Hello, world", "other"])
            same_as_first_paint()
        run.complete({"url": "/exports/7.csv", "rows": [1, 2]})
    expect(page.get_by_role("link", name="Open the result")).to_have_attribute("href", "/exports/7.csv")
    expect(part(page, "result-fields")).to_have_text("rows[1,2]")
    expect(part(page, "cancel")).to_be_hidden()
    expect(part(page, "figures")).to_have_text("Reading rows 100%")
    same_as_first_paint()
    events = [["event", event.type] for event in taskevents.replay(task.id, after=1)]
    assert page.evaluate("heard") == [*events, ["end", "completed"]]

    page.reload()
    expect_connection(page, "idle")
    assert page.evaluate("heard") == [], "A page that reloads on the ending would reload for ever."


def test_time_left_appears_once_there_is_a_pace_and_goes_when_work_stalls(site, page, task):
    page.clock.install()
    show(page, site.url, task)
    with taskevents.claim(task.id) as run:
        rows = iter(range(1, 10_000))
        wait_for(lambda: run.progress(next(rows), 10_000) or part(page, "time").is_visible(), interval=0.1)
        expect(part(page, "time")).to_have_text(re.compile(r"Time left: \d+ (min|hr)"))
        run.flush()
        head = taskevents.snapshot(task.id).seq
        wait_for(lambda: page.evaluate("document.querySelector('task-progress').view.seq") == head)
        page.clock.fast_forward(30_000)
        expect(part(page, "time")).to_be_hidden()


def test_a_retry_counts_down_and_withdraws_the_first_answer(site, page, user, same_as_first_paint):
    task = taskevents.create("answer", owner=user, max_attempts=3)
    show(page, site.url, task)
    with pytest.raises(ZeroDivisionError), taskevents.claim(task.id) as run:
        run.write("First half")
        expect(part(page, "text")).to_have_text("First half")
        raise ZeroDivisionError
    with suppress(taskevents.Retry), taskevents.claim(task.id) as run:
        run.write("Second")
        expect(part(page, "text")).to_have_text("Second")
        expect(part(page, "attempt")).to_have_text("Attempt 2")
        raise taskevents.Retry(after=80)
    expect(part(page, "status")).to_have_text("Waiting to retry")
    expect(part(page, "attempt")).to_have_text("Attempt 2")
    expect(part(page, "time")).to_have_text(re.compile(r"Next attempt in \d\d sec"))
    expect(part(page, "time")).not_to_have_text(part(page, "time").inner_text())
    same_as_first_paint()


def test_cancelling_by_keyboard(site, page, task, same_as_first_paint):
    with taskevents.claim(task.id) as run:
        show(page, site.url, task)
        expect_connection(page, "live")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("Cancelling")
        expect(part(page, "card")).to_be_focused()
        same_as_first_paint()
        run.update(one_more=True)
    expect(page.get_by_role("status")).to_have_text("Cancelled")


@pytest.mark.parametrize(
    ("data", "keys", "value"),
    [
        ({"question": "Send?", "invoices": 40}, ["Tab", "Enter"], False),
        ({"question": "Which?", "choices": ["post", 2]}, ["Tab", "Space"], 2),
        ({"question": "Why?", "input": "text"}, ["o", "k", "Enter"], "ok"),
        ({"question": "Run?", "input": "ls"}, ["Enter"], True),
        ({"question": "Run?", "input": {"command": "ls"}}, ["Enter"], True),
        ({"question": "Which?", "input": "json", "choices": [{"id": 1}]}, ["Enter"], {"id": 1}),
    ],
)
def test_answering_by_keyboard(site, page, task, ask, same_as_first_paint, data, keys, value):
    show(page, site.url, task)
    expect_connection(page, "live")
    reply = ask(task, "send", data)
    expect(part(page.get_by_role("group", name=data["question"]), "controls")).to_be_visible()
    same_as_first_paint()
    for key in ["Tab", "Tab", *keys]:
        page.keyboard.press(key)
    expect(part(page, "status")).to_have_text("Completed")
    assert reply.result() == value
    assert "/page/cards/" in page.url, "The site's form was submitted."


def test_a_json_prompt_without_choices_has_no_controls(site, page, task, ask, same_as_first_paint):
    show(page, site.url, task)
    expect_connection(page, "live")
    with page.expect_response("**/rights/"):
        reply = ask(task, "edit", {"question": "Edit the draft", "input": "json"})
    expect(part(page, "waiting")).to_be_visible()
    expect(part(page, "prompt").locator("button, input:not([hidden])")).to_have_count(0)
    same_as_first_paint()
    page.evaluate(
        """() => {
            const {client, view} = document.querySelector("task-progress");
            return client.watch(view.task).answer("edit", {lines: [1]});
        }"""
    )
    assert reply.result(30) == {"lines": [1]}


def test_only_those_asked_get_buttons(site, page, task, ask, admin_user):
    show(page, site.url, task)
    ask(task, "send", "Send?", to=[admin_user])
    expect(part(page, "waiting")).to_be_visible()
    page.reload()
    expect(part(page, "waiting")).to_be_visible()
    expect(part(page, "controls")).to_be_hidden()


def test_an_answer_that_loses_to_another_says_so(site, page, task, ask):
    reply = ask(task, "send", "Send?")
    show(page, site.url, task)
    expect_connection(page, "live")
    send = press_and_hold_request(page.get_by_role("button", name="Approve"), "**/answer/")
    taskevents.answer(task.id, "send", False)
    send()
    expect(part(page, "notice")).to_have_text("Your answer came too late, and was not used.")
    assert reply.result(30) is False


def test_a_page_from_before_the_last_login_asks_for_a_reload(site, page, user, task):
    show(page, site.url, task)
    expect_connection(page, "live")
    log_in(page, user)
    part(page, "cancel").click()
    expect(part(page, "notice")).to_contain_text("Reload the page")
    page.reload()
    expect_connection(page, "live")
    part(page, "cancel").click()
    expect(part(page, "status")).to_have_text("Cancelled")


def test_a_cancel_that_fails_says_so_and_can_be_repeated(site, page, task):
    show(page, site.url, task)
    expect_connection(page, "live")
    page.route("**/cancel/", lambda route: route.abort(), times=1)
    part(page, "cancel").click()
    expect(part(page, "notice")).to_contain_text("Try again")
    part(page, "cancel").click()
    expect(part(page, "status")).to_have_text("Cancelled")
    expect(part(page, "notice")).to_be_hidden()


def test_the_log_has_lines_from_before_the_page_and_keeps_the_newest(site, page, task):
    lines = part(page, "lines").locator("p")
    with taskevents.claim(task.id) as run:
        run.log("early", level="warning")
        run.flush()
        show(page, site.url, task, log=True)
        run.log("live")
        expect(lines).to_have_text(["early", "live"])
        expect(part(page, "log-cut")).to_be_hidden()
        for number in range(600):
            run.log(f"line {number}")
    for _ in range(2):
        expect(lines).to_have_text([f"line {number}" for number in range(100, 600)])
        expect(lines.last).to_be_in_viewport()
        expect(part(page, "log-cut")).to_have_text("Earlier lines are not shown.")
        page.reload()


@pytest.mark.parametrize("ending", ["result", "error"])
def test_markup_stays_text(site, page, user, ask, same_as_first_paint, ending):
    task = taskevents.create(MARKUP, owner=user, max_attempts=2)
    show(page, site.url, task, log=True)
    with suppress(taskevents.Failure), taskevents.claim(task.id) as run, run.step(MARKUP):
        run.progress(1, 2, MARKUP)
        run.write(MARKUP, stream=MARKUP)
        run.log(MARKUP)
        for name in ("title", "message", "steps", "text", "lines"):
            expect(part(page, name)).to_have_text(MARKUP)
        if ending == "error":
            raise taskevents.Failure(MARKUP)
        run.complete({"url": "javascript:alert(1)", MARKUP: MARKUP})
    expect(part(page, {"error": "error", "result": "result-fields"}[ending])).to_contain_text(MARKUP)
    expect(page.locator("img, a[href]")).to_have_count(0)
    show(page, site.url, task)
    same_as_first_paint()

    show(page, site.url, asking := taskevents.create("ask", owner=user))
    ask(asking, MARKUP, {"question": MARKUP, "choices": [MARKUP], MARKUP: MARKUP})
    expect(part(page, "question")).to_have_text(MARKUP)
    expect(part(page, "choices")).to_be_visible()
    same_as_first_paint()
    page.get_by_role("button", name=MARKUP).click()
    expect(part(page, "result")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_translation(site, new_context, user, task):
    page = new_context(locale="de-DE").new_page()
    log_in(page, user)
    show(page, site.url, task)
    expect(part(page, "cancel")).to_have_text("Abbrechen")
    with taskevents.claim(task.id) as run:
        run.progress(1500, 3000)
        expect(part(page, "amount")).to_have_text("1.500 von 3.000")
    expect(part(page, "status")).to_have_text("Abgeschlossen")


def test_a_moved_element_goes_on_and_a_removed_one_lets_go(site, page, task):
    with page.expect_websocket() as opened:
        show(page, site.url, task)
    with taskevents.claim(task.id) as run:
        run.write("before ")
        expect(part(page, "text")).to_have_text("before")
        page.evaluate("document.querySelector('main').append(document.querySelector('task-progress'))")
        run.write("after")
        expect(part(page, "text")).to_have_text("before after")
        page.evaluate("document.querySelector('task-progress').remove()")
        wait_for(lambda: page.evaluate("0") or opened.value.is_closed())


def test_each_state_is_accessible_and_fits_a_phone(site, page, user, ask):
    names = [
        "Import customers",
        "Summarise the contract",
        "Send invoices",
        "Export orders",
        "Sync stock",
        "x" * 150,
    ]
    importing, writing, asking, done, failed, queued = (taskevents.create(name, owner=user) for name in names)
    ask(asking, "send", {"question": "Send 40 invoices?", "total": "€12,480.00"})
    with taskevents.claim(done.id) as run:
        run.complete({"url": "/exports/orders.csv", "orders": 1284})
    with suppress(taskevents.Failure), taskevents.claim(failed.id) as run:
        run.progress(3, 10)
        raise taskevents.Failure("The warehouse refused our key.")
    with taskevents.claim(importing.id) as run, taskevents.claim(writing.id) as writer, run.step("Validate"):
        show(page, site.url, importing, writing, asking, done, failed, queued, "unknown", log=True)
        run.progress(6200, 10_000, "Reading rows")
        for level in ("info", "warning", "error"):
            run.log("Row 4,107 has no email address", level=level)
        writer.write("The supplier delivers within 14 days of each order.\n" * 30)
        expect(part(page, "lines").locator("p")).to_have_count(3)
        expect(part(page, "text")).to_be_visible()
        for scheme, width in [("light", 900), ("dark", 320)]:
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 2400})
            expect_accessible(page)
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_css_variables_theme_it(site, page, task):
    show(page, site.url, task)
    page.evaluate("document.body.style.setProperty('--taskevents-background', 'rgb(1, 2, 3)')")
    expect(part(page, "card")).to_have_css("background-color", "rgb(1, 2, 3)")
