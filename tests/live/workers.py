"""Work for other processes."""

import contextlib
import sys
import threading
import time

import taskevents
from tests.support.waiting import wait_for


def count(task_id, rows):
    with taskevents.claim(task_id) as run:
        for number in run.track(range(rows), message="Counting"):
            run.emit("row", number)
            run.write(f"{number} ")
        run.complete("All counted")


def count_noting_connections(task_id, rows):
    """Return the names of the threads that tried to reach Redis. psycopg connects outside Python."""
    threads = set()
    sys.addaudithook(
        lambda event, _: event == "socket.connect" and threads.add(threading.current_thread().name)
    )
    count(task_id, rows)
    return wait_for(lambda: threads)


def hang(task_id):
    with taskevents.claim(task_id) as run:
        run.progress(1, 2, "Halfway")
        time.sleep(600)


def emit_bulk(task, events, size=100_000):
    for number in range(events):
        taskevents.emit(task, "bulk", [number, "x" * size])


def emit_until_pushed(task, viewer, view):
    """A push is lost while the hub is not in its group, so keep pushing."""

    def pushed():
        seq = taskevents.emit(task, "ping").seq
        with contextlib.suppress(TimeoutError):
            viewer.until(lambda: view.seq == seq, timeout=0.3)
        return view.seq == seq

    wait_for(pushed)
