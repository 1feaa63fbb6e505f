"""Reading a log as a client would, with none of the product's code for applying events."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connections

import taskevents


def events(task, type=None):
    return [event for event in taskevents.replay(task) if type in (None, event.type)]


def types(task):
    return [event.type.removeprefix("task.") for event in events(task)]


def state(task):
    """The snapshot's state, once it is known to equal the events and they to be gapless."""
    snapshot, folded = taskevents.snapshot(task), {}
    log = events(task)[: snapshot.seq]
    assert [event.seq for event in log] == list(range(1, snapshot.seq + 1))
    for event in log:
        folded |= event.as_dict().get("set", {})
        for stream, text in event.as_dict().get("append", {}).items():
            folded["text"] = folded["text"] | {stream: folded["text"].get(stream, "") + text}
    assert folded == snapshot.state
    return folded


def in_threads(*functions):
    """Call each function at once, on a connection of its own."""

    def call(function):
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call, functions))


def elsewhere(function):
    return in_threads(function)[0]
