"""What a user who was only asked sees when their prompt closes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from django.contrib.auth.models import Permission
from django.db import connections
from playwright.sync_api import expect

import taskevents
from tests.browser.pages import expect_accessible, expect_connection, part, press_and_hold_request, show
from tests.support.waiting import wait_for

QUESTION = {"question": "Pay the invoice?", "total": "€30"}
VIEW = "document.querySelector('task-progress').view"


@pytest.fixture
def task(transactional_db, admin_user):
    """The page's user is not its owner."""
    return taskevents.create("Payment", owner=admin_user)


@pytest.fixture(params=["live", "polling"])
def transport(request, page):
    if request.param == "polling":
        page.add_init_script("delete window.WebSocket")
    return request.param


@pytest.fixture
def permission(user):
    user.user_permissions.add(Permission.objects.get(codename="change_group"))
    return "auth.change_group"


def expect_closed_card(page, *outcomes):
    expect(part(page, "outcome")).to_have_text(list(outcomes))
    expect(part(page, "status")).to_have_text("Closed")
    for name in ("bar", "prompt", "cancel", "error", "result"):
        expect(part(page, name)).to_be_hidden()


@pytest.mark.parametrize("page_name", ["cards", "tray"])
def test_the_card_shows_the_users_own_answer(site, page, user, task, ask, transport, page_name):
    reply = ask(task, "pay", QUESTION, to=user)
    show(page, site.url, *([task] if page_name == "cards" else []), name=page_name)
    expect_connection(page, transport)
    page.get_by_role("button", name="Approve").click()
    expect_closed_card(page, "You answered: Approve.")
    expect(part(page, "question")).to_have_text("Pay the invoice?")
    expect(part(page, "notice")).to_be_hidden()
    expect(part(page, "card")).to_be_focused()
    expect_accessible(page)
    assert reply.result(30) is True
    code, (prompt,) = page.evaluate(f"[{VIEW}.error.code, {VIEW}.error.prompts]")
    assert (code, prompt["status"], prompt["value"], prompt["by_me"]) == (
        "prompt_closed",
        "answered",
        True,
        True,
    )
    if page_name == "tray":
        part(page, "dismiss").click()
        expect(page.locator("task-tray")).to_be_hidden()


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("own answer", "You answered: <b>{value}</b>."),
        ("other answer", "Someone else answered."),
        ("expiry", "The request expired."),
        ("cancel", "The request was withdrawn."),
    ],
)
def test_the_live_card_and_the_first_paint_show_how_the_prompt_ended(
    site, page, user, admin_user, task, ask, same_as_first_paint, ending, expected
):
    timeout = 5 if ending == "expiry" else None
    ask(task, "pay", {"input": "text"}, to=[user, admin_user], timeout=timeout, default="")
    show(page, site.url, task)
    if ending == "cancel":
        taskevents.cancel(task.id, force=True)
    elif ending != "expiry":
        taskevents.answer(task.id, "pay", "<b>{value}</b>", by=user if ending == "own answer" else admin_user)
    expect_closed_card(page, expected)
    page.reload()
    expect_connection(page, "idle")
    expect_closed_card(page, expected)
    same_as_first_paint()


@pytest.mark.parametrize("page_name", ["cards", "tray"])
def test_a_permission_holder_who_did_not_answer_sees_that_the_request_is_closed(
    site, page, task, ask, permission, transport, page_name
):
    ask(task, "pay", QUESTION, to=permission)
    show(page, site.url, *([task] if page_name == "cards" else []), name=page_name)
    expect_connection(page, transport)
    taskevents.answer(task.id, "pay", True)
    expect_closed_card(page, "The request is closed.")
    expect(part(page, "notice")).to_be_hidden()
    expect(part(page, "dismiss")).to_be_visible(visible=page_name == "tray")
    assert page.evaluate(f"{VIEW}.error.code") == "not_found"


@pytest.mark.parametrize("assignment", ["direct", "permission"])
def test_a_late_answer_is_reported_beside_the_outcome(site, page, user, task, ask, permission, assignment):
    ask(task, "pay", QUESTION, to=user if assignment == "direct" else permission)
    show(page, site.url, task)
    expect_connection(page, "live")
    send_request = press_and_hold_request(page.get_by_role("button", name="Approve"), "**/answer/")
    taskevents.answer(task.id, "pay", False)
    send_request()
    expect_closed_card(page, "Someone else answered." if assignment == "direct" else "The request is closed.")
    expect(part(page, "notice")).to_have_text("Your answer came too late, and was not used.")


def test_a_closed_card_stays_closed_while_a_woken_page_subscribes_again(site, page, user, task, ask):
    ask(task, "pay", QUESTION, to=user)
    show(page, site.url, task)
    expect_connection(page, "live")
    page.get_by_role("button", name="Reject").click()
    expect_closed_card(page, "You answered: Reject.")
    held_routes = []
    page.route("**/ticket/", lambda route: held_routes.append(route))
    page.evaluate("document.dispatchEvent(new Event('resume'))")
    expect_connection(page, "connecting")
    expect_closed_card(page, "You answered: Reject.")
    wait_for(lambda: page.evaluate("0") or held_routes)
    page.unroute("**/ticket/")
    expect_connection(page, "idle")
    expect_closed_card(page, "You answered: Reject.")


@pytest.mark.parametrize("is_dismissed", [False, True])
def test_the_tray_shows_the_next_prompt_of_the_same_task(site, page, user, task, transport, is_dismissed):
    def ask_twice():
        try:
            with taskevents.claim(task.id) as run:
                run.ask("first", "First payment?", to=user)
                assert is_closed.wait(60)
                return run.ask("second", "Second payment?", to=user, timeout=60, default=None).value
        finally:
            connections.close_all()

    is_closed = threading.Event()
    show(page, site.url, name="tray")
    with ThreadPoolExecutor() as executor, ExitStack() as cleanup:
        cleanup.callback(taskevents.cancel, task.id)
        cleanup.callback(is_closed.set)
        second_answer = executor.submit(ask_twice)
        page.get_by_role("button", name="Approve").click()
        expect_closed_card(page, "You answered: Approve.")
        if is_dismissed:
            part(page, "dismiss").click()
        is_closed.set()
        expect(part(page, "question")).to_have_text("Second payment?")
        expect(part(page, "status")).not_to_have_text("Closed")
        expect(part(page, "dismiss")).to_be_hidden()
        page.get_by_role("button", name="Reject").click()
        expect_closed_card(page, "You answered: Approve.", "You answered: Reject.")
        assert second_answer.result(30) is False
