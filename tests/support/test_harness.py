"""The harness's own promises, on which the other tests rely."""

import asyncio
import sys

import pytest
from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from playwright.sync_api import expect

from tests.site.models import Row
from tests.support.processes import Process, is_alive
from tests.support.waiting import wait_for


def add_row(number):
    Row.objects.create(number=number)
    return settings.TIME_ZONE


@pytest.mark.every_database
def test_another_process_shares_the_database_and_the_configuration(spawn, configure):
    configure(SETTINGS={"TIME_ZONE": "Asia/Tokyo"})
    assert spawn(add_row, 7).result() == settings.TIME_ZONE == "Asia/Tokyo"
    assert Row.objects.get().number == 7


def test_killing_a_process_kills_a_child_that_left_its_group():
    script = "import subprocess; subprocess.run(['sleep', '60'], start_new_session=True)"
    with Process(sys.executable, "-c", script) as parent:
        (child,) = wait_for(parent.descendants)
    assert not is_alive(child)


def test_a_browser_leaves_the_orm_and_asyncio_as_they_were(page, page_errors, db):
    async def blocking_query():
        Row.objects.count()

    with page.expect_event("pageerror") as event:
        page.set_content("<script>throw new Error('seen')</script>")
    assert event.value.message == "seen"
    assert Row.objects.count() == 0
    with pytest.raises(SynchronousOnlyOperation):
        asyncio.run(blocking_query())
    page.route("**/routed", lambda route: route.fulfill(body="routed"))
    page.goto("http://127.0.0.1/routed")
    expect(page.locator("body")).to_have_text("routed")
    assert Row.objects.count() == 0
    assert "seen" in page_errors.pop()
