"""Whether a token costs the same in a long answer as in a short one."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import taskevents
from benchmarks import writers
from benchmarks.client import log_in
from benchmarks.measuring import cpu_seconds, verify
from benchmarks.results import Figure, Row
from benchmarks.scenarios import FLAT
from benchmarks.stage import scaled, web, worker
from tests.support.browser import chromium

FEW, MANY = 10_000, scaled(100_000, 20_000)
TOKENS_A_SECOND = 25_000
BURST = 100

COUNT_PAINTS = """() => {
  let paints = 0;
  window.mostPaints = 0;
  const changes = { subtree: true, childList: true, characterData: true };
  new MutationObserver(() => (mostPaints = Math.max(mostPaints, ++paints)))
    .observe(document.querySelector("task-progress"), changes);
  (function frame() { paints = 0; requestAnimationFrame(frame); })();
}"""
ELEMENT = 'document.querySelector("task-progress")'


def token(number: int) -> str:
    return f"t{number}\n" if number % 12 == 0 else f"t{number} "


def stream(task_id: str, tokens: int) -> float:
    """Returns the worker's CPU seconds."""
    with taskevents.claim(task_id) as run:
        start, cpu_before = time.monotonic(), time.process_time()
        for number in range(tokens):
            run.write(token(number))
            if number % BURST == 0:
                time.sleep(max(0, start + number / TOKENS_A_SECOND - time.monotonic()))
    return time.process_time() - cpu_before


def watch_in(page: Any, site: Any, producer: Any, tokens: int) -> dict[str, float]:
    task = taskevents.create("answer", owner=writers.owner())
    page.goto(f"{site.url}/watch/{task.id}/")
    page.wait_for_function(f'{ELEMENT}.view?.connection === "live"')
    page.evaluate(COUNT_PAINTS)
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    web_before = cpu_seconds(site.process.pid)
    worker_cpu = producer.submit(stream, str(task.id), tokens).result()
    page.wait_for_selector('[data-status="completed"]')
    web_cpu = cpu_seconds(site.process.pid) - web_before
    metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
    devtools.detach()
    shown = page.locator('[data-part="streams"]').text_content()
    verify(shown.split(), (token(number).strip() for number in range(tokens)), "The text on the page")
    costs = {"worker": worker_cpu, "web process": web_cpu, "browser": metrics["TaskDuration"]}
    costs = {where: cpu / tokens * 1e6 for where, cpu in costs.items()}
    return costs | {"paints": page.evaluate("mostPaints")}


def streaming() -> Iterator[Row]:
    with worker() as producer, web() as site, chromium() as browser:
        page = browser.new_page()
        page.context.add_cookies([{"name": "sessionid", "value": log_in("owner"), "url": site.url}])
        watch = partial(watch_in, page, site, producer)
        watch(1000)
        short, long = zip(*[(watch(FEW), watch(MANY)) for _ in range(scaled(3, 1))], strict=True)
    for where in ("worker", "web process", "browser"):
        few, many = (Figure([costs[where] for costs in runs], "µs") for runs in (short, long))
        yield Row(
            f"{MANY:,} streamed tokens: CPU each in the {where}", many, f"of {FEW:,}", few, times_cost=FLAT
        )
    paints = Figure([max(costs["paints"] for costs in long)], "")
    yield Row(f"{MANY:,} streamed tokens: the element's most paints in one frame", paints, at_most=1)
