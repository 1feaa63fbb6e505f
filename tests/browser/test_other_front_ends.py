"""EventSource, htmx, and the npm package in React and TypeScript."""

import json
import tarfile
from pathlib import Path
from urllib.parse import urlencode

import pytest
from django.core import signing
from playwright.sync_api import expect

import taskevents
from tests.browser.pages import expect_connection, npm_file, part, show
from tests.support.processes import ROOT, run
from tests.support.programs import find_program
from tests.support.waiting import wait_for

TYPESCRIPT = """
import { TaskClient, type View } from "django-taskevents";
const watch = new TaskClient({ url: "/tasks/", headers: async () => ({}) }).watch("id", { after: 0 });
const view: View = await watch.finished();
const current: number | undefined = view.state?.progress?.current;
// @ts-expect-error: there is no such status
view.state?.status === "processing";
"""
NODE = """
import { TaskClient } from "django-taskevents";
const [url, task, token] = process.argv.slice(2);
const watch = new TaskClient({ url }).watch(task, { token, after: 0 });
watch.onEvent(({ type }) => console.log(type));
console.log((await watch.finished()).state.result);
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A directory with the packed client installed."""
    npm_file("typescript")
    directory = tmp_path_factory.mktemp("app")
    run(find_program("npm", package="npm"), "pack", "--pack-destination", directory)
    with tarfile.open(next(directory.glob("*.tgz"))) as archive:
        archive.extractall(directory / "node_modules", filter="data")
    (directory / "node_modules/package").rename(directory / "node_modules/django-taskevents")
    return directory


def test_event_source_gets_each_event_and_stops_by_itself(site, page, task):
    page.goto(site.url)
    page.evaluate(
        """task => {
            window.seen = [];
            window.source = new EventSource(`/tasks/${task}/stream/?after=0`);
            source.onmessage = ({data}) => seen.push(JSON.parse(data));
            source.addEventListener("end", () => seen.push("end"));
        }""",
        str(task.id),
    )
    with taskevents.claim(task.id) as worker:
        worker.write("two\r\nlines")
        wait_for(lambda: page.evaluate("seen.length") == 3)
    wait_for(lambda: page.evaluate("source.readyState === EventSource.CLOSED"))
    assert page.evaluate("seen") == [*(event.as_dict() for event in taskevents.replay(task.id)), "end"]


def test_htmx_swaps_fragments_and_closes_at_the_end(site, page, task):
    npm_file("htmx-ext-sse")
    page.add_init_script(
        "document.addEventListener('htmx:sseClose', ({detail}) => window.closedBy = detail.type)"
    )
    show(page, site.url, task, name="htmx")
    expect(part(page, "status")).to_have_text("Queued")
    with taskevents.claim(task.id) as worker:
        worker.progress(1, 4, "<img src=x>")
        worker.write("one\n\ntwo\u2028three")
        expect(part(page, "figures")).to_have_text("<img src=x> 1 of 4 25%")
    expect(part(page, "status")).to_have_text("Completed")
    assert part(page, "text").text_content() == "one\n\ntwo\u2028three"
    assert wait_for(lambda: page.evaluate("window.closedBy")) == "message"


def test_a_card_that_htmx_swaps_in_comes_alive(site, page, task):
    npm_file("htmx-ext-sse")
    show(page, site.url, task, name="htmx")
    page.evaluate(
        "url => htmx.ajax('GET', url, {target: 'main', select: 'task-progress'})",
        f"/page/cards/?task={task.id}",
    )
    expect_connection(page, "live")
    part(page, "cancel").click()
    expect(part(page, "status")).to_have_text("Cancelled")


def test_react_on_another_origin(app, site, new_context, user, task):
    (app / "app.jsx").write_text((Path(__file__).parent / "assets/app.jsx").read_text())
    options = ["--bundle", "--jsx=automatic", "--outfile=app.js"]
    run(npm_file(".bin/esbuild"), "app.jsx", *options, cwd=app, env={"NODE_PATH": ROOT / "node_modules"})
    page = new_context().new_page()
    given = {"api": f"{site.url}/tasks/", "task": task.id, "bearer": signing.dumps(user.pk)}
    page.goto(f"http://localhost:{site.port}/?{urlencode(given)}")
    page.set_content("<main></main>")
    page.add_script_tag(path=app / "app.js")
    with taskevents.claim(task.id) as worker:
        worker.write("hello")
        expect(page.locator("output")).to_have_text("live running hello")
        page.get_by_role("button").click()
        wait_for(lambda: taskevents.snapshot(task.id).state["cancel_requested"])
        worker.update(one_more=True)
    expect(page.locator("output")).to_have_text("idle cancelled hello")


def test_the_package_runs_in_node(app, site, process, task):
    (app / "follow.mjs").write_text(NODE)
    node = find_program("node", package="nodejs")
    viewer = process(node, app / "follow.mjs", f"{site.url}/tasks/", task.id, taskevents.token(task))
    viewer.wait_for_log("task.created")
    with taskevents.claim(task.id) as worker:
        worker.complete("done")
    assert viewer.check().split() == ["task.created", "task.started", "task.completed", "done"]


@pytest.mark.slow
def test_the_package_is_the_same_client_with_types(app):
    client = "taskevents/static/taskevents/client.js"
    assert (app / "node_modules/django-taskevents" / client).read_text() == (ROOT / client).read_text()
    (app / "use.mts").write_text(TYPESCRIPT)
    options = {"strict": True, "noEmit": True, "module": "nodenext", "target": "es2022"}
    (app / "tsconfig.json").write_text(json.dumps({"compilerOptions": options, "files": ["use.mts"]}))
    assert run(npm_file(".bin/tsc"), cwd=app) == ""
