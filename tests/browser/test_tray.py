import pytest
from playwright.sync_api import expect

import taskevents
from tests.browser.pages import expect_accessible, expect_connection, part, show


@pytest.mark.parametrize("transport", ["live", "polling"])
def test_new_tasks_appear_and_ended_ones_can_be_dismissed(site, page, user, admin_user, transport):
    if transport == "polling":
        page.add_init_script("delete window.WebSocket")
    show(page, site.url, name="tray")
    tray = page.locator("task-tray")
    expect(tray).to_be_hidden()
    taskevents.create("Somebody else's", owner=admin_user)
    task = taskevents.create("<b>Mine</b>", owner=user)
    taskevents.create("A child", parent=task)
    expect(part(tray, "title")).to_have_text(["<b>Mine</b>"])
    expect_connection(page, transport)
    expect(part(tray, "dismiss")).to_be_hidden()
    part(tray, "cancel").click()
    expect(part(tray, "status")).to_have_text("Cancelled")
    part(tray, "dismiss").click()
    expect(tray).to_be_hidden()


def test_an_approval_for_somebody_elses_task_appears(site, page, user, admin_user, task, ask):
    show(page, site.url, name="tray")
    expect_connection(page, "live")
    reply = ask(taskevents.create("Pay", owner=admin_user), "pay", {"question": "Pay it?"}, to=[user])
    for _ in ("live", "first paint"):
        expect(page.get_by_role("button", name="Approve")).to_be_visible()
        expect(part(page, "title")).to_have_text(["Pay", "Import customers"])
        expect(page.get_by_role("button", name="Cancel")).to_have_count(1)
        expect_accessible(page)
        page.reload()
    expect_connection(page, "live")
    page.get_by_role("button", name="Approve").click()
    expect(part(page, "prompt")).to_have_count(0)
    assert reply.result(30) is True


def test_the_tray_and_a_card_share_a_socket_and_the_card_keeps_its_text(site, page, task):
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket))
    with taskevents.claim(task.id) as run:
        run.write("before ")
        run.flush()
        show(page, site.url, task, name="tray")
        expect_connection(page, "live")
        run.write("after")
    expect(part(page, "status")).to_have_text(["Completed", "Completed"])
    expect(part(page, "text")).to_have_text("before after")
    assert len(sockets) == 1


def test_a_policy_that_allows_scripts_only_by_nonce(site, page, user):
    show(page, site.url, name="tray", nonce="abc123")
    taskevents.create("New", owner=user)
    expect(part(page, "title")).to_have_text("New")
