"""Faults that users of other tools have reported, with a real worker, server and browser."""

import time

import pytest

import taskevents
from taskevents.models import ENDINGS, Task
from tests.core.reading import events, state, types
from tests.jobs.gates import await_arrival, open_gate, stop_at
from tests.jobs.queues import unwatched_end
from tests.site.models import Row
from tests.support.sessions import log_in

WATCH = """async (id) => {
  const { TaskClient } = await import("/static/taskevents/client.js");
  const csrfToken = document.cookie.match(/csrftoken=(\\w+)/)[1];
  window.client ??= new TaskClient({ url: "/tasks/", csrfToken });
  window.watch = client.watch(id, { after: 0 });
  const seen = (window.seen = []);
  watch.onEvent((event) => seen.push(event.type.replace("task.", "")));
}"""


@taskevents.job(max_attempts=2, backoff=0)
def answer(run, gate):
    if run.attempt == 1:
        run.write("The first hal", stream="answer")
        stop_at(gate)
        raise ConnectionError
    run.write("A whole answer", stream="answer")


@taskevents.job
def finish(run, gate, delay=0):
    stop_at(gate)
    time.sleep(delay)
    with run.guard():
        Row.objects.create(batch=str(run.id))
        run.complete("done")


@pytest.fixture
def server(queue, web):
    queue.worker()
    return web("uvicorn")


@pytest.fixture
def open_tab(server, new_context, user):
    context = new_context()

    def open_tab(task):
        log_in(tab := context.new_page(), user)
        tab.goto(server.url)
        tab.evaluate(WATCH, str(task.id))
        return tab

    return open_tab


def final_state(tab):
    return tab.evaluate("watch.finished()")["state"]


def test_a_retried_answer_and_a_raced_cancel(server, open_tab, http, user, admin_user, tmp_path):
    """One test, because starting the worker and the server takes longer than all the rest."""
    check_closing_cancels_nothing_and_a_race_has_one_ending(open_tab, user, tmp_path)
    check_only_the_admin_keeps_half_an_answer(open_tab, http(server, admin_user), user, tmp_path)


def check_only_the_admin_keeps_half_an_answer(open_tab, admin, user, tmp_path):
    task = answer.using(owner=user).enqueue(gate := str(tmp_path / "half"))
    live = open_tab(task)
    live.wait_for_function("watch.getSnapshot().state?.text.answer === 'The first hal'")
    open_gate(gate)
    assert final_state(live)["text"] == {"answer": "A whole answer"}
    assert live.evaluate("seen") == types(task)
    assert final_state(open_tab(task))["text"] == {"answer": "A whole answer"}
    assert [event.attempt for event in events(task, "task.text")] == [1, 2]
    page = admin.get(f"/admin/taskevents/task/{task.id}/change/").text
    assert ("The first hal" in page, "A whole answer" in page) == (True, True)


def check_closing_cancels_nothing_and_a_race_has_one_ending(open_tab, user, tmp_path):
    def start(name, delay=0):
        task = finish.using(owner=user).enqueue(gate := str(tmp_path / name), delay)
        await_arrival(gate)
        return task, gate

    task, gate = start("closed")
    closing, other = open_tab(task), open_tab(task)
    closing.wait_for_function("watch.getSnapshot().connection === 'live'")
    closing.close()
    other.reload()  # A round trip to the server, which has seen both sockets go.
    open_gate(gate)
    assert unwatched_end(task)["status"] == "completed"
    assert types(task) == ["created", "started", "completed"]

    # Each delay moves towards the side that lost, so the rounds close in on a dead heat.
    delay, step, endings = 0.05, 0.05, set()
    for turn in ["cancel first", "success first", *range(8)]:
        task, gate = start(str(turn), delay)
        other.evaluate(WATCH, str(task.id))
        if turn != "cancel first":
            open_gate(gate)
        if turn == "success first":
            unwatched_end(task)
        other.evaluate("watch.cancel()")
        open_gate(gate)
        ending = final_state(other)["status"]
        assert other.evaluate("seen") == types(task)
        assert [type for type in types(task) if type in ENDINGS] == [ending] == [state(task)["status"]]
        assert Row.objects.filter(batch=str(task.id)).count() == (ending == "completed")
        endings.add(ending)
        delay, step = max(delay + (step if ending == "completed" else -step), 0), step * 0.7
    assert (endings, Task.objects.active().count()) == ({"completed", "cancelled"}, 0)
