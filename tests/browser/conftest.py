import threading
from concurrent.futures import Future
from contextlib import suppress

import pytest
from django.db import connections

import taskevents
from tests.browser.pages import part, site_variables
from tests.support.servers import web_on_redis
from tests.support.sessions import log_in
from tests.support.waiting import wait_for

CARD_CONTENT = """card => {
    const shown = [card, ...card.querySelectorAll("*")].filter(node =>
        node.checkVisibility() && !node.matches('[data-part="time"], [data-part="text"] *'));
    return shown.map(node => [
        node.localName, node.dataset.part, node.dataset.status, node.ariaLabel, node.getAttribute("href"),
        node.position ?? node.value,
        node.matches('[data-part="text"]') || !node.children.length ? node.textContent : null,
    ]);
}"""


@pytest.fixture(scope="package")
def shared_servers(django_db_setup):
    with web_on_redis(site_variables()) as started:
        yield started


@pytest.fixture
def site(shared_servers, transactional_db, configure):
    """daphne on Redis, shared by the tests that neither stop it nor need other settings."""
    server, layer = shared_servers
    configure(**layer)
    logged = len(server.log)
    yield server
    print(server.log[logged:][-4000:])


@pytest.fixture
def page(page, transactional_db, user, page_errors):
    """Signed in. Every test page has a strict CSP, and anything that it blocks fails the test."""
    log_in(page, user)
    page.on("console", lambda line: "Content Security Policy" in line.text and page_errors.append(line.text))
    return page


@pytest.fixture
def same_as_first_paint(page, new_context, user):
    """Check that what the script made of the live events is what the server renders for the same state."""
    plain = new_context(java_script_enabled=False).new_page()
    log_in(plain, user)

    def check():
        plain.goto(page.url)
        expected = part(plain, "card").evaluate(CARD_CONTENT)
        with suppress(AssertionError):
            wait_for(lambda: part(page, "card").evaluate(CARD_CONTENT) == expected, timeout=10)
        assert part(page, "card").evaluate(CARD_CONTENT) == expected

    return check


@pytest.fixture
def task(transactional_db, user):
    return taskevents.create("Import customers", owner=user)


@pytest.fixture
def ask(transactional_db):
    """Have a worker's thread ask a question and complete with the answer. Returns a future of the answer."""
    askers = []

    def work(task, reply, *question, **options):
        try:
            with taskevents.claim(task.id) as run:
                reply.set_result(run.ask(*question, **options).value)
                run.complete(reply.result())
        finally:
            connections.close_all()

    def ask(task, *question, **options):
        reply = Future()
        askers.append((task, threading.Thread(target=work, args=(task, reply, *question), kwargs=options)))
        askers[-1][1].start()
        wait_for(lambda: taskevents.snapshot(task.id).state["prompts"])
        return reply

    yield ask
    for task, thread in askers:
        for prompt in taskevents.snapshot(task.id).state["prompts"]:
            taskevents.answer(task.id, prompt, None)
        thread.join()
