"""A page whose user changes, and the client's use of task tokens."""

import pytest
from django.core import signing
from playwright.sync_api import expect

import taskevents
from tests.browser.pages import expect_connection, part, show
from tests.support.sessions import log_in
from tests.support.waiting import wait_for

CREATE_CLIENT = """async ({url, jwt, tasks, usesSocket}) => {
    const {TaskClient} = await import("/static/taskevents/client.js");
    window.jwt = jwt;
    window.client = new TaskClient({
        url,
        headers: () => (window.jwt ? {Authorization: `Bearer ${window.jwt}`} : {}),
        WebSocket: usesSocket ? WebSocket : null,
    });
    window.errorCodes = [];
    window.watches = tasks.map((task) => client.watch(task));
    for (const watch of watches) watch.subscribe(({error}) => error && errorCodes.push(error.code));
}"""
SUMMARIZE_VIEWS = """watches.map((watch) => watch.getSnapshot())
    .map(({error, connection, state}) => [error?.code ?? connection, state?.status ?? null])"""
WAKE_PAGE = "document.dispatchEvent(new Event('visibilitychange'))"


@pytest.fixture
def other_user(django_user_model, transactional_db):
    return django_user_model.objects.create_user("bob")


@pytest.fixture
def anonymous_page(new_context):
    return new_context().new_page()


def create_client(page, site, user, tasks, transport):
    show(page, site.url)
    options = {"url": "/tasks/", "jwt": signing.dumps(user.pk), "usesSocket": transport == "live"}
    page.evaluate(CREATE_CLIENT, options | {"tasks": [str(task.id) for task in tasks]})


def wait_for_views(page, *expected):
    wait_for(lambda: page.evaluate(SUMMARIZE_VIEWS) == list(expected), message=f"the views {expected}")


@pytest.mark.parametrize("transport", ["live", "polling"])
def test_headers_that_switch_user_and_sign_out(site, anonymous_page, user, other_user, task, transport):
    page, other_task = anonymous_page, taskevents.create("Export orders", owner=other_user)
    create_client(page, site, user, [task, other_task], transport)
    wait_for_views(page, [transport, "pending"], ["not_found", None])
    page.evaluate("jwt => window.jwt = jwt", signing.dumps(other_user.pk))
    wait_for_views(page, ["not_found", None], [transport, "pending"])
    with taskevents.claim(task.id), taskevents.claim(other_task.id):
        wait_for_views(page, ["not_found", None], [transport, "running"])
        page.evaluate("window.jwt = null")
        wait_for_views(page, ["unauthenticated", None], ["unauthenticated", None])


def test_a_rotated_jwt_keeps_the_socket(site, anonymous_page, user, task):
    page, sockets = anonymous_page, []
    page.on("websocket", lambda socket: sockets.append(socket))
    create_client(page, site, user, [task], "live")
    wait_for_views(page, ["live", "pending"])
    with page.expect_response("**/ticket/"):
        page.evaluate("jwt => window.jwt = jwt", signing.dumps(str(user.pk)))
    taskevents.cancel(task.id)
    wait_for_views(page, ["idle", "cancelled"])
    assert (len(sockets), page.evaluate("errorCodes")) == (1, [])


@pytest.mark.parametrize("transport", ["live", "polling"])
def test_a_login_in_another_tab_clears_the_card_and_the_tray(site, page, other_user, task, transport):
    if transport == "polling":
        page.add_init_script("delete window.WebSocket")
    taskevents.create("Export orders", owner=other_user)
    with taskevents.claim(task.id) as run:
        run.progress(1, 2, "Confidential message")
        run.write("Confidential text")
        run.flush()
        show(page, site.url, task, name="tray")
        expect(page.locator(f'[data-connection="{transport}"]')).to_have_count(2)
        log_in(page, other_user)
        page.evaluate(WAKE_PAGE)
        expect(part(page.locator("task-tray"), "title")).to_have_text(["Export orders"])
        card = part(page.locator("main > task-progress"), "card")
        expect(card).to_have_text("This task does not exist, or you may not see it.", use_inner_text=True)
        expect(card).not_to_contain_text("Confidential")


def test_a_card_that_both_users_see_gets_the_new_users_rights(site, page, other_user, task, ask):
    ask(task, "pay", "Pay?", to=other_user)
    show(page, site.url, task)
    expect_connection(page, "live")
    expect(part(page, "cancel")).to_be_visible()
    log_in(page, other_user)
    page.evaluate(WAKE_PAGE)
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    expect(part(page, "title")).to_have_text("Import customers")
    expect(part(page, "cancel")).to_be_hidden()


def test_no_url_has_the_token_on_another_origin(site, anonymous_page, task):
    page, token, urls = anonymous_page, taskevents.token(task), []
    page.on("request", lambda request: urls.append(request.url))
    page.on("websocket", lambda socket: urls.append(socket.url))
    page.goto(f"http://localhost:{site.port}/")
    with taskevents.claim(task.id) as run:
        run.write("x" * 2_000_000)  # The snapshot exceeds one frame, so it is fetched over HTTP.
    result = page.evaluate(
        """async ([url, task, token]) => {
            const {TaskClient} = await import("/static/taskevents/client.js");
            const watch = new TaskClient({url}).watch(task, {token});
            return [(await watch.finished()).state.text.output.length, await watch.rights()];
        }""",
        [f"{site.url}/tasks/", str(task.id), token],
    )
    assert result == [2_000_000, {"cancel": False, "answer": []}]
    assert {f"{site.url}/tasks/{task.id}/", f"{site.url}/tasks/{task.id}/rights/"} <= set(urls)
    assert [url for url in urls if "?" in url] == []


@pytest.mark.parametrize("has_token_url", [False, True])
def test_a_revoked_token_stops_the_card_unless_it_is_replaced(site, anonymous_page, task, has_token_url):
    page = anonymous_page
    page.add_init_script("delete window.WebSocket")
    show(page, site.url, task, token_age=600, token_url=f"/token/{task.id}/" if has_token_url else "")
    expect_connection(page, "polling")
    taskevents.revoke_tokens(task)
    taskevents.cancel(task.id)
    if has_token_url:
        expect(part(page, "status")).to_have_text("Cancelled")
    else:
        expect(part(page, "notice")).to_contain_text("Reload the page")
        expect(part(page, "status")).to_have_text("Queued")
