"""The database goes back to a backup while viewers and workers are ahead of it."""

import contextlib
import shutil
import sqlite3

import pytest
from django.contrib.auth.models import Group
from django.db import connection, connections

import taskevents
from taskevents.testing import lose_worker
from tests.live.viewers import View, poll, stream_to_the_end
from tests.support.waiting import wait_for

LINES = 200


def work(task_id, folder, ahead_by):
    def pause(until):
        print(f"Waiting for {until}")
        wait_for((folder / until).exists, timeout=120)
        connections.close_all()

    def save(name):
        with run.guard():
            Group.objects.create(name=f"{name} {ahead_by}")
            run.emit("row", name)

    with taskevents.claim(task_id) as run:
        save("kept")
        pause("backup")
        if ahead_by == "facts":
            save("lost")
        else:
            for number in range(LINES):
                run.log(f"lost {number}")
        pause("restore")
        run.log("stale")
        save("stale")
        return "not fenced"
    return "fenced"


def copy_database(database, source, target):
    """A cold copy of the server's files, or SQLite's own backup. None stands for the live database."""
    connections.close_all()
    if connection.vendor == "sqlite":
        paths = (path or connection.settings_dict["NAME"] for path in (source, target))
        with contextlib.ExitStack() as stack:
            sqlite3.Connection.backup(
                *(stack.enter_context(contextlib.closing(sqlite3.connect(p))) for p in paths)
            )
        return
    database.stop()
    try:
        source, target = source or database.data, target or database.data
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target)
        owner = database.directory.stat()
        for path in (target, *target.rglob("*")):
            shutil.chown(path, owner.st_uid, owner.st_gid)
    finally:
        database.start()


@pytest.mark.every_database
def test_viewers_are_reset_and_workers_are_fenced(database, web, spawn, socket, http, user, tmp_path):
    tasks = {kind: taskevents.create("import", owner=user, max_attempts=2) for kind in ("facts", "reports")}
    workers = [spawn(work, task.id, tmp_path, kind) for kind, task in tasks.items()]
    ended = taskevents.create("ended after the backup", owner=user)
    server = web(env={"TASKEVENTS": {"TICKET_AGE": 600}})
    client, viewer = http(server, user), socket(server)
    viewer.send("auth", ticket=client.post("/tasks/ticket/").json()["ticket"])
    views = [viewer.watch(task) for task in tasks.values()]
    for worker in workers:
        worker.wait_for_log("Waiting for backup")
    copy_database(database, None, tmp_path / "copy")

    (tmp_path / "backup").touch()
    taskevents.cancel(ended)
    viewer.until(lambda: [view.seq for view in views] == [4, 3 + LINES])
    polling, streaming = (View(taskevents.snapshot(tasks["facts"])) for _ in range(2))
    saw_the_ending = View(taskevents.snapshot(ended))
    copy_database(database, tmp_path / "copy", None)

    viewer.until(lambda: all(view.resets == [None, "forked"] for view in views))
    assert poll(client, ended, saw_the_ending).state["status"] == "pending"
    (tmp_path / "restore").touch()
    assert [worker.result() for worker in workers] == ["fenced", "fenced"]
    assert [taskevents.snapshot(task).seq for task in tasks.values()] == [3, 3]
    assert {group.name for group in Group.objects.all()} == {"kept facts", "kept reports"}

    for task in tasks.values():
        wait_for(
            lambda task=task: lose_worker(task) or taskevents.snapshot(task).state["status"] == "pending"
        )
        with taskevents.claim(task) as run:
            run.emit("row", "new")
    viewer.until(lambda: all(view.ended for view in views))
    for view, task in zip(views, tasks.values(), strict=True):
        view.assert_current(task)
    # These two were away until the new history had passed their seq, so only the cursor's mark tells.
    stream_to_the_end(client, tasks["facts"], streaming)
    for view in (poll(client, tasks["facts"], polling), streaming):
        assert view.resets == ["forked"]
        view.assert_current(tasks["facts"])
