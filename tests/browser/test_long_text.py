"""Streaming 100,000 tokens costs the browser the same at the end as at the start."""

import json

import pytest
from playwright.sync_api import expect

import taskevents
from tests.browser.pages import expect_connection, part, show
from tests.support.waiting import wait_for

TOKENS = 100_000

# The server joins adjacent tokens. To give the page the worst case, each token here is a frame of its own.
FEED_BY_HAND = """async () => {
    const {TaskClient} = await import("/static/taskevents/client.js");
    const element = document.querySelector("task-progress");
    let {task, seq} = element.view;
    const socket = await new Promise(resolve => {
        element.client = new TaskClient({url: "/tasks/", WebSocket: class {
            constructor() { setTimeout(() => this.onopen()); }
            send(text) { if (JSON.parse(text).op === "subscribe") resolve(this); }
            close() {}
        }});
    });
    window.mutations = 0;
    const everything = {subtree: true, childList: true, characterData: true};
    new MutationObserver(() => mutations++).observe(element, everything);
    window.feed = async (token, frames) => {
        for (let frame = 0; frame < frames; frame++) {
            for (let count = 0; count < 500; count++) {
                const event = {seq: ++seq, cursor: String(seq), type: "task.text", append: {output: token}};
                socket.onmessage({data: JSON.stringify({op: "events", task, events: [event]})});
                await null;  // An observer would run now, had the event been painted.
            }
            await new Promise(requestAnimationFrame);
        }
    };
}"""


@pytest.mark.parametrize("token", ["token ", "🙂xy"], ids=["words", "no spaces"])
def test_the_cost_of_a_token_is_flat_and_a_frame_is_painted_once(site, page, task, token):
    show(page, site.url, task)
    expect_connection(page, "live")
    page.evaluate(FEED_BY_HAND)
    devtools = page.context.new_cdp_session(page)
    devtools.send(
        "Performance.enable", {"timeDomain": "threadTicks"}
    )  # CPU time, which holds on a busy machine.

    def cpu():
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    costs = []
    for _ in range(5):
        before = cpu()
        page.evaluate("token => feed(token, 40)", token)
        costs.append(cpu() - before)
    print("CPU seconds for each 20,000 tokens:", json.dumps(costs))
    # Were it quadratic, the last fifth would cost nine times the first.
    assert costs[-1] < 2 * costs[0]
    assert page.evaluate("mutations") <= 200 + 1
    blocks = part(page, "text").locator("div").all_text_contents()
    assert "".join(blocks) == token * TOKENS


def test_a_real_stream_arrives_whole_live_and_for_a_late_viewer(site, page, task):
    tokens = [f"token-{number}" + ("\n" if number % 12 == 0 else " ") for number in range(TOKENS)]
    text = "".join(tokens)
    show(page, site.url, task)
    expect_connection(page, "live")
    with taskevents.claim(task.id) as run:
        for token in tokens:
            run.write(token)
        run.flush()
        # The tray starts without a snapshot, and this one is too big for a frame.
        late = page.context.new_page()
        with late.expect_response(f"**/tasks/{task.id}/"):
            late.route("**/poll/", lambda route: route.abort())
            show(late, site.url, name="tray")
        late_text = "document.querySelector('task-progress').view?.state?.text.output"
        assert wait_for(lambda: late.evaluate(late_text)) == text
    expect(part(page, "status")).to_have_text("Completed")
    assert part(page, "text").text_content() == text
