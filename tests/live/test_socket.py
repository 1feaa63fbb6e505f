"""The WebSocket protocol, on real servers."""

import uuid
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Permission

import taskevents
from taskevents import tokens
from taskevents.live import authorization
from taskevents.models import Event, Incident, Task
from tests.live.fixtures import on_both_servers
from tests.live.viewers import View, poll
from tests.live.workers import emit_bulk
from tests.support.sessions import session_cookies
from tests.support.waiting import wait_for


def test_a_subscription_starts_from_a_snapshot_a_cursor_or_the_beginning(site, socket, user, task):
    emit_bulk(task, 2, size=1)
    middle = taskevents.snapshot(task)
    emit_bulk(task, 2, size=1)
    head = taskevents.snapshot(task)
    starts = [(None, None), (None, 0), (middle, middle.cursor), (middle, 3), (head, head.cursor)]
    sockets = [socket(site, user) for _ in starts]
    views = [
        each.watch(task, View(known), after=after)
        for each, (known, after) in zip(sockets, starts, strict=True)
    ]
    taskevents.cancel(task)
    for each, view in zip(sockets, views, strict=True):
        each.until(lambda view=view: view.ended)
        view.assert_current(task)
    assert [len(view.events) for view in views] == [1, 6, 3, 3, 1]
    assert [view.resets for view in views] == [[None], [], [], [], []]


def test_subscribing_again_replays_and_is_noted_for_operators(site, socket, user, task):
    emit_bulk(task, 3, size=1)
    viewer = socket(site, user)
    first = viewer.watch(task, after=0)
    assert viewer.watch(task, after=0).events == first.events
    wait_for(Incident.objects.filter(task=task, kind="replayed", seq=1).exists)


def test_unsubscribing_stops_only_that_task(site, socket, user, task):
    other, viewer = taskevents.create("other", owner=user), socket(site, user)
    dropped, kept = viewer.watch(task), viewer.watch(other)
    viewer.send("unsubscribe", task=str(task.id).upper())
    viewer.sync()
    taskevents.emit(task, "unseen")
    taskevents.emit(other, "seen")
    viewer.until(lambda: viewer.heartbeats and viewer.heartbeats[-1]["heads"] == {str(other.id): 2})
    assert (dropped.seq, kept.seq) == (1, 2)


def test_a_heartbeat_follows_an_ending_so_that_a_lost_ending_is_noticed(site, socket, user, task):
    viewer = socket(site, user)
    view = viewer.watch(task)
    taskevents.cancel(task)
    viewer.until(lambda: view.ended)
    assert viewer.receive()["heads"] == {str(task.id): 2}
    assert viewer.receive()["heads"] == {}


def test_cookies_give_a_socket_nothing_but_a_ticket_does(site, socket, http, user, task):
    cookies = "; ".join(f"{name}={value}" for name, value in session_cookies(user).items())
    viewer = socket(site, additional_headers={"Cookie": cookies})
    assert viewer.watch(task).errors == ["unauthenticated"]
    viewer.send("auth", ticket=http(site, user).post("/tasks/ticket/").json()["ticket"])
    viewer.watch(task).assert_current(task)


def test_a_subscription_lasts_as_long_as_its_latest_ticket(site, socket, user, task):
    renewing, lapsing = socket(site), socket(site)
    ticket = tokens.sign("ticket", str(user.pk), 2)
    for viewer in (renewing, lapsing):
        viewer.send("auth", ticket=ticket)
    kept, lost = renewing.subscribe(task), lapsing.subscribe(task)
    renewing.send("auth", ticket=tokens.ticket(user))
    lapsing.until(lambda: lost.errors)
    taskevents.cancel(task)
    renewing.until(lambda: kept.ended)
    lapsing.sync()
    assert (kept.errors, lost.errors, lost.ended) == ([], ["unauthenticated"], False)


@pytest.mark.parametrize("loss", ["permission", "account", "another user's ticket"])
def test_a_new_ticket_checks_the_rights_again(site, socket, django_user_model, stranger, task, loss):
    stranger.user_permissions.add(
        Permission.objects.get(codename="view_task", content_type__app_label="taskevents")
    )
    viewer = socket(site, stranger)
    view = viewer.watch(task)
    view.assert_current(task)
    if loss == "permission":
        stranger.user_permissions.clear()
    elif loss == "account":
        django_user_model.objects.filter(pk=stranger.pk).update(is_active=False)
    else:
        stranger = django_user_model.objects.create_user("carol")
    viewer.send("auth", ticket=tokens.ticket(stranger))
    viewer.until(lambda: view.errors)
    assert view.errors == ["not_found"]


@pytest.mark.parametrize("signed_in", [False, True])
def test_an_expired_token_is_called_expired_and_can_be_replaced(site, socket, stranger, task, signed_in):
    viewer, token = socket(site, stranger if signed_in else None), taskevents.token(task, age=1)
    view = viewer.subscribe(task, after=0, token=token)
    viewer.until(lambda: view.errors)
    assert viewer.watch(task, view, after=view.cursor, token=token).errors == ["token_expired"] * 2
    taskevents.cancel(task)
    viewer.watch(task, view, after=view.cursor, token=taskevents.token(task)).assert_current(task)


def test_a_policy_that_fails_for_one_user_holds_up_nobody_else(site, socket, django_user_model, user, task):
    unlucky = socket(site, django_user_model.objects.create_user("no-profile"))
    turned_away = unlucky.subscribe(task)
    socket(site, user).watch(task).assert_current(task)
    assert (unlucky.close_code(), unlucky.errors, turned_away.answered) == (4500, ["unavailable"], False)
    assert "has no profile" in site.log[site.logged :]
    site.logged = len(site.log)


def test_a_task_that_cannot_be_settled_holds_up_no_other(web, socket, http, user, task):
    server, damaged = web(), taskevents.create("damaged", owner=user)
    viewer, client = socket(server, user), http(server, user)
    viewer.watch(damaged)
    view = viewer.watch(task)
    from_a_later_version = damaged.ledger_json.replace("{", '{"unknown":1,', 1)
    Task.objects.filter(pk=damaged.pk).update(ledger_json=from_a_later_version, due_at=0)
    server.process.wait_for_log("unknown")
    taskevents.cancel(task)
    viewer.until(lambda: view.ended)
    assert len(client.get("/tasks/").raise_for_status().json()["results"]) == 2
    assert poll(client, damaged, View()).seq == 1


def test_a_live_viewer_is_reset_over_missing_rows_and_from_another_history(site, socket, user, task):
    emit_bulk(task, 4, size=1)
    Event.objects.filter(task=task, seq=3).delete()
    viewers = [socket(site, user) for _ in range(3)]
    views = [each.watch(task, after=after) for each, after in zip(viewers, [0, 99, "5-000000"], strict=True)]
    viewers[0].until(lambda: views[0].resets)
    taskevents.cancel(task)
    for viewer, view in zip(viewers, views, strict=True):
        viewer.until(lambda view=view: view.ended)
        view.assert_current(task)
    assert [view.resets for view in views] == [["missing"], ["forked"], ["forked"]]
    assert [event["seq"] for event in views[0].events] == [1, 2, 6]


@on_both_servers
def test_a_snapshot_too_big_for_a_frame_is_fetched(site, socket, http, user, task):
    with taskevents.claim(task) as run:
        run.write("é" * 300_000)
        run.flush()
        viewer = socket(site, user)
        view = viewer.watch(task, after=999)
        assert (view.state, view.resets) == ({}, ["forked"])
        view.state = http(site, user).get(f"/tasks/{task.id}/").json()["state"]
        run.write("!")
    viewer.until(lambda: view.ended)
    view.assert_current(task)


@on_both_servers
def test_the_largest_events_fit_in_frames(site, socket, user, task):
    emit_bulk(task, 3, size=253_000)
    viewer = socket(site, user)
    view = viewer.subscribe(task, after=0)
    viewer.until(lambda: view.seq == 4)
    assert max(map(len, viewer.frames)) < 2**19 + 100


@on_both_servers
def test_a_viewer_that_stops_reading_is_paused_and_catches_up(site, socket, user, task):
    stalled, reading = socket(site, user, max_queue=1), socket(site, user)
    behind, current = stalled.watch(task), reading.watch(task)
    for _ in range(20):
        emit_bulk(task, 4)
        reading.until(lambda: current.seq == taskevents.snapshot(task).seq)
    taskevents.cancel(task)
    reading.until(lambda: current.ended)

    stalled.acknowledges = False
    stalled.send("ack", n=1)
    stalled.sync()
    assert 2**20 <= sum(map(len, stalled.frames)) < 2 * 2**20 and not behind.ended
    stalled.acknowledges = True
    stalled.until(lambda: behind.ended)
    assert behind.events == current.events and len(behind.events) == 81


def test_a_paused_socket_serves_all_its_tasks_in_the_end(site, socket, user):
    tasks, viewer = [taskevents.create("import", owner=user) for _ in range(12)], socket(site, user)
    for task in tasks:
        emit_bulk(task, 5)
        taskevents.cancel(task)
    views = [viewer.subscribe(task, after=0) for task in tasks]
    viewer.until(lambda: all(view.ended for view in views))
    assert [len(view.events) for view in views] == [7] * 12


def test_the_inbox_tells_only_the_owner_of_a_new_task(site, socket, user, stranger):
    anonymous, owner, other = socket(site), socket(site, user), socket(site, stranger)
    for viewer in (anonymous, owner, other):
        viewer.send("inbox")
        viewer.sync()
    taskevents.create("import", owner=user)
    owner.until(lambda: owner.frames.count('{"op":"inbox"}') == 2)
    other.sync()
    assert (anonymous.errors, other.frames.count('{"op":"inbox"}')) == (["unauthenticated"], 1)


def test_a_bad_frame_gets_an_error_and_the_socket_lives_on(site, socket, user, task):
    viewer = socket(site, user)
    for frame in ("", "{", "[]", '{"op": "publish"}', b'{"op": "inbox"}'):
        viewer.connection.send(frame)
    viewer.send("auth", ticket="forged")
    assert viewer.watch(task, after=-1).errors == ["invalid"]
    assert viewer.watch("seven").errors == viewer.watch(uuid.uuid4()).errors == ["not_found"]
    assert viewer.errors == ["invalid"] * 5 + ["unauthenticated"]
    viewer.watch(task).assert_current(task)


def test_a_ticket_holder_is_not_looked_for_on_a_replica(settings, user, task):
    settings.DATABASE_ROUTERS = [SimpleNamespace(db_for_read=lambda *_, **__: "a replica that is not there")]
    assert authorization.load_rights({str(user.pk): {task.id}})[str(user.pk)].visible == {task.id}
