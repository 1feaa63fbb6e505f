"""A database that gives no answer, as after a failover."""

import contextlib
import os
import signal

from django.db import connection

import taskevents
from tests.live.viewers import View, opened, stream_to_the_end
from tests.support.waiting import wait_for


def tell(pid, number):
    with contextlib.suppress(ProcessLookupError):  # A request's backend, which has just ended.
        os.kill(pid, number)


def test_viewers_of_a_hanging_hub_are_sent_to_a_new_one(web, socket, http, user, task):
    tagged = {"OPTIONS": {"application_name": "web"}}
    server = web(app="tests.live.impatient:application", env={"DATABASE_SETTINGS": tagged})
    client, token, streamed = http(server), taskevents.token(task), View()
    messages = opened(client, task, streamed, token=token)
    viewer = socket(server)
    view = viewer.watch(task, token=token)

    def hub_backends():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pid FROM pg_stat_activity WHERE application_name = 'web' AND state = 'idle'"
            )
            return [pid for (pid,) in cursor.fetchall()]

    with contextlib.ExitStack() as stack:
        for pid in wait_for(lambda: len(pids := hub_backends()) >= 2 and pids):
            tell(pid, signal.SIGSTOP)
            stack.callback(tell, pid, signal.SIGCONT)
        assert (viewer.close_code(), viewer.errors) == (4500, ["unavailable"])
        assert list(messages) == []
        taskevents.cancel(task)
        socket(server).watch(task, view, after=view.cursor, token=token).assert_current(task)
        stream_to_the_end(client, task, streamed, token=token)
    streamed.assert_current(task)


def test_a_hub_without_a_database_does_not_pass_for_live(web, socket, database, task):
    server, token = web(app="tests.live.impatient:application"), taskevents.token(task)
    viewer = socket(server)
    viewer.watch(task, token=token)
    connection.close()
    database.stop()
    try:
        assert (viewer.close_code(), viewer.errors) == (4500, ["unavailable"])
    finally:
        database.start()
