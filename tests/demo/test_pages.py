"""The demo in Chromium, through daphne, Redis and PostgreSQL."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.demo.running import Demo
from tests.support.processes import ROOT
from tests.support.servers import PostgreSQL, Redis

# While a test holds this lock the import stands still inside a transaction, halfway through the sample.
GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
CREATE TRIGGER gate AFTER INSERT ON project_record FOR EACH ROW WHEN (NEW.line = 305) EXECUTE FUNCTION gate()
"""
# Seeds the bad network, and records everything that our view shows.
RECORDER = """
let seed = 7;
Math.random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
window.shown = [];
addEventListener("taskevents:update", ({ target, detail }) => {
  if (target.closest("#ours")) shown.push(detail.state.progress?.current ?? 0);
});
"""


@pytest.fixture(scope="module")
def postgresql():
    with PostgreSQL(durable=False) as server:
        yield server


@pytest.fixture(scope="module")
def demo(browser, postgresql, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    with Redis() as redis, Demo(directory, DATABASE_URL=postgresql.url, REDIS_URL=redis.url) as demo:
        demo.wait_for_login()
        with postgresql.connect() as connection:
            connection.execute(GATE)
        yield demo


@pytest.fixture
def page(page, demo):
    page.add_init_script(RECORDER)
    page.goto(demo.url)
    yield page
    print(demo.log)


@pytest.fixture
def sql(postgresql):
    with postgresql.connect() as connection:
        yield connection.execute


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def part(page, name, section="#ours"):
    return page.locator(f'{section} [data-part="{name}"]')


def import_halfway(page, sql):
    sql("SELECT pg_advisory_lock(1)")
    press(page, "Import the sample")
    expect(part(page, "amount")).to_have_text("300 of 600")


def finish_import(page, sql):
    sql("SELECT pg_advisory_unlock_all()")
    expect(part(page, "status")).to_have_text("Completed")
    expect(part(page, "result-fields")).to_have_text(re.compile(r"imported\s*594\s*skipped\s*6"))
    with open(ROOT / "static/demo/sample.csv", encoding="utf-8") as sample:
        whole_rows = [(row,) for row in csv.reader(sample) if len(row) == 6][1:]
    latest = "upload_id = (SELECT max(id) FROM project_upload)"
    assert sql(f"SELECT cells FROM project_record WHERE {latest} ORDER BY line").fetchall() == whole_rows


def upload(page, content):
    page.set_input_files("[type=file]", {"name": "mine.csv", "mimeType": "text/csv", "buffer": content})
    press(page, "Import my file")


def test_the_import_finishes_after_a_reload_halfway(page, sql):
    import_halfway(page, sql)
    page.reload()
    expect(part(page, "amount")).to_have_text("300 of 600")
    expect(page.locator("#ours task-progress")).to_have_attribute("data-connection", "live")
    finish_import(page, sql)
    expect(part(page, "lines").get_by_text("Skipped line")).to_have_count(6)


def test_on_a_bad_network_the_naive_view_goes_wrong_and_ours_does_not(page, sql):
    page.get_by_role("switch").check()
    import_halfway(page, sql)
    expect(page.locator("#ours task-progress")).to_have_attribute("data-connection", "live")
    finish_import(page, sql)
    expect(part(page, "lines").get_by_text("Skipped line")).to_have_count(6)
    shown = page.evaluate("shown")
    assert shown == sorted(shown)
    assert shown[-1] == 600
    for counter in ("counter=dropped", "counter=buffered", "counter=replayed", "naive=backwards"):
        expect(page.locator(f"[data-{counter}]")).to_have_text(re.compile("^[1-9]"))


def test_the_import_carries_on_after_the_worker_is_killed(page, sql):
    import_halfway(page, sql)
    page.get_by_role("button", name="Kill the worker").click()
    expect(part(page, "lines")).to_contain_text("Carrying on from the checkpoint, after row 300")
    finish_import(page, sql)
    expect(part(page, "attempt")).to_be_visible()


def test_cancel_stops_the_import(page, sql):
    import_halfway(page, sql)
    part(page, "cancel").click()
    expect(part(page, "status")).to_contain_text("Cancel")
    sql("SELECT pg_advisory_unlock_all()")
    expect(part(page, "status")).to_have_text("Cancelled")


def test_an_uploaded_file_is_imported_as_text(page):
    upload(page, "Name;Note\r\nZoë;<b>1,5</b>\r\n".encode("utf-16"))
    part(page, "link").click()
    expect(page.locator("td")).to_have_text(["Zoë", "<b>1,5</b>"])


def test_a_bad_upload_names_its_cause(page):
    upload(page, b'a,b\n"1,2\n')
    expect(part(page, "error")).to_contain_text("Line 2 has a misplaced or unclosed quote")
    upload(page, b"a,b\n" * 1_250_001)
    expect(page.get_by_role("alert")).to_contain_text("limit of 5 MB")


def test_the_agent_resumes_after_an_approval(page):
    press(page, "Ask the agent")
    expect(part(page, "question", "#agent")).to_have_text("Order 38 hinges?")
    page.get_by_role("button", name="Approve").click()
    expect(part(page, "status", "#agent")).to_have_text("Completed")
    expect(part(page, "attempt", "#agent")).to_be_hidden()
    answer = part(page, "streams", "#agent").inner_text()
    assert (answer.count("I will count"), answer.count("The order is placed")) == (1, 1)


def test_the_render_joins_its_strips(page):
    press(page, "Render a picture")
    expect(part(page, "children", "#render")).to_have_text("Completed: 12")
    expect(page.locator("#picture")).to_have_js_property("naturalHeight", 360)


def test_the_training_loop_learns(page):
    press(page, "Train a network")
    expect(page.locator("#loss figcaption")).to_have_text(re.compile(r"Loss 0\.[01]\d+ at epoch 80"))
    expect(part(page, "result-fields", "#training")).to_have_text(re.compile(r"accuracy\s*(0\.9|1)"))


def test_the_printed_login_shows_the_seeded_gap_and_may_approve(page, demo):
    username, password = demo.wait_for_login()
    press(page, "Ask the agent")
    page.get_by_role("link", name="See the gap").click()
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").first.fill(password)
    press(page, "Log in")
    expect(page.locator("body")).to_contain_text("Events 9 to 11 are missing from the database.")
    page.goto(demo.url)
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
