"""Each mark, from the fault itself, in Chromium."""

import json
import time
from unittest import mock

import pytest
from django.core.management import CommandError, call_command
from playwright.sync_api import expect

import taskevents
from taskevents import testing
from taskevents.admin import cells
from taskevents.models import Task
from tests.admin.pages import LIST, finished, lose, timeline
from tests.support.waiting import wait_for

NO_FAULT = "This is no fault, and the final state is kept."


def mark(page, kind):
    return page.locator(f".te-events .te-mark[data-mark={kind}]")


def expect_after(page, seq, kind, sentence):
    expect(page.locator(f"#e{seq} + .te-mark[data-mark={kind}]")).to_contain_text(sentence)
    expect(page.locator("#marks")).to_contain_text(sentence)


def clock_off_by(seconds):
    real = time.time
    return mock.patch("time.time", lambda: real() + seconds)


def watching(page, task):
    page.goto(timeline(task))
    expect(page.locator("#te-connection")).to_have_attribute("data-connection", "live")


def test_missing_rows_first_and_last_included(page):
    task, sound = finished(events=7), finished(events=7)
    lose(task, 1, 4, 5, 6, 10)
    page.goto(LIST)
    expect(page.locator(f"#te-progress-{task.id}")).to_contain_text("Missing rows")
    expect(page.locator(f"#te-progress-{sound.id}")).to_have_text("")
    page.goto(timeline(task))
    expect(page.locator(".te-events > :first-child")).to_contain_text("Event 1 is missing")
    expect_after(page, 3, "missing", "Events 4 to 6 are missing")
    expect_after(page, 9, "missing", "Event 10 is missing")
    page.goto(timeline(sound))
    expect(page.locator(".te-event")).to_have_count(10)
    expect(page.locator(".te-mark, #marks")).to_have_count(0)


def test_a_gap_far_from_the_page_of_a_long_log(page):
    task = taskevents.create("long")
    with taskevents.claim(task.id) as run:
        for number in range(cells.CHECKED_AT_ONCE):
            run.log(f"Line {number}")
    lose(task, 700, 701)
    page.goto(timeline(task))
    expect(page.locator("#marks")).to_contain_text("Events 700 to 701 are missing")
    expect(page.locator("#te-checking")).to_have_count(0)
    page.locator("#marks").get_by_text("Show").click()
    expect_after(page, 699, "missing", "Events 700 to 701 are missing")


def test_pruned_is_no_fault(page):
    task = taskevents.create("chat")
    with taskevents.claim(task.id) as run:
        run.write("The final text.")
    call_command("taskevents", "prune", "--older-than", "0s")
    page.goto(timeline(task))
    expect(page.locator("#marks li")).to_have_text(["Pruned Events 1 to 4 were pruned. " + NO_FAULT])
    expect(page.locator("#state")).to_contain_text("The final text.")


def test_silence_counts_only_while_running(page):
    with clock_off_by(-1000):
        task = taskevents.create("stalls", lease=3600)
    with clock_off_by(-500), taskevents.claim(task.id) as run:
        with clock_off_by(300):
            run.emit("woke")
        page.goto(timeline(task))
        expect_after(page, 2, "silence", "no event came for 5 min")
        expect_after(page, 3, "silence", "is running, but no event has come for 3 min")
        expect(mark(page, "silence")).to_have_count(2)


def test_a_clock_that_went_backwards(page):
    task = taskevents.create("skewed")
    with taskevents.claim(task.id) as run, clock_off_by(-3 * 3600 - 600):
        run.emit("from_a_slow_clock")
    page.goto(timeline(task))
    expect_after(page, 2, "clock", "stamped 3 h ")
    expect(page.locator(".te-seq")).to_have_text(["1", "2", "3", "4"])


def test_a_push_that_never_came(page):
    task = taskevents.create("unpushed")
    watching(page, task)
    with mock.patch("taskevents.publisher.ring"):
        taskevents.emit(task, "quiet")
    expect_after(page, 2, "late", "No push came for event 2")
    page.goto(f"{LIST}dashboard/")
    expect(page.locator(".te-concern")).to_contain_text(["1Pushes not arriving"])


def test_a_viewer_that_lost_a_frame(page):
    lost = []

    def relay(browser):
        def forward(message):
            if not lost and json.loads(message).get("events"):
                lost.append(message)
            else:
                browser.send(message)

        browser.connect_to_server().on_message(forward)

    page.route_web_socket("**/ws/", relay)
    task = taskevents.create("lossy")
    watching(page, task)
    taskevents.emit(task, "lost")
    wait_for(lambda: page.evaluate("true") and lost)
    taskevents.emit(task, "arrives")
    expect(page.locator("#marks")).to_contain_text("A viewer missed event 2, and had to replay")
    expect(mark(page, "late").first).to_be_visible()


def test_a_viewer_that_was_reset(page):
    task = finished(events=3)
    for _ in range(2):
        assert page.request.get(f"/tasks/{task.id}/events/?after=3-abcdef").status == 410
    page.goto(timeline(task))
    expect_after(page, 3, "late", "was reset to a snapshot (forked). \N{MULTIPLICATION SIGN}2")


def test_a_stale_worker_and_a_write_after_the_ending(page):
    task = taskevents.create("fenced", max_attempts=2)
    with taskevents.claim(task.id) as stale:
        testing.lose_worker(task)
        with pytest.raises(taskevents.Superseded):
            stale.emit("too_late")
    with taskevents.claim(task.id):
        pass
    with pytest.raises(taskevents.Finished):
        taskevents.emit(task, "webhook")
    page.goto(timeline(task))
    expect_after(page, 2, "refused", "Attempt 1: This attempt no longer holds")
    expect_after(page, 5, "refused", "A 'webhook' event came after the ending")


def test_a_duplicate(page):
    task = taskevents.create("redelivered")
    for _ in range(4):
        taskevents.emit(task, "paid", id="payment-7")
    page.goto(timeline(task))
    expect_after(page, 2, "duplicate", "“payment-7”. It is stored once. \N{MULTIPLICATION SIGN}3")
    expect(page.locator(".te-event")).to_have_count(2)


def test_a_fault_that_the_audit_found(page):
    task = finished()
    Task.objects.filter(pk=task.pk).update(status="failed")
    with pytest.raises(CommandError):
        call_command("taskevents", "audit")
    page.goto(timeline(task))
    expect_after(page, 3, "faulty", "The stored state differs from what the events give, in: status.")
