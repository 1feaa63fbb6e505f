"""Each system's way to write numbered lines to one stream, and to read back what was committed."""

import json
import re
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.utils.module_loading import import_string

import taskevents
from benchmarks.measuring import verify
from benchmarks.site.models import Entry, Stream
from benchmarks.viewers import Address


def message(number: int) -> str:
    return f"line {number}; imported from customers.csv"


def payload(number: int) -> dict[str, str]:
    return {"message": message(number)}


def numbers_in(texts: Iterable[object]) -> list[int]:
    return [int(number) for text in texts for number in re.findall(r"line (\d+);", str(text))]


@cache
def owner() -> User:
    return User.objects.get(username="owner")


class Writer:
    def __init__(self) -> None:
        self.stream = uuid.uuid4().hex

    def write(self, number: int) -> None:
        raise NotImplementedError

    def stored(self) -> list[int]:
        raise NotImplementedError

    def flush(self) -> None:
        """Returns once everything written is committed."""

    def close(self) -> None:
        """Ends the stream."""

    def address(self) -> Address:
        return Address(self.stream)


class Emit(Writer):
    def __init__(self, claim: Callable[..., Any] = taskevents.claim) -> None:
        self.task = taskevents.create("bench", owner=owner())
        self.claim = ExitStack()
        self.run = self.claim.enter_context(claim(self.task.id))

    def write(self, number: int) -> None:
        self.run.emit("line", payload(number))

    def stored(self) -> list[int]:
        return numbers_in(event.data for event in taskevents.replay(self.task.id))

    def close(self) -> None:
        self.claim.close()

    def address(self) -> Address:
        cursor = taskevents.snapshot(self.task.id).cursor
        return Address(str(self.task.id), cursor, taskevents.token(self.task))


class Log(Emit):
    def write(self, number: int) -> None:
        self.run.log(message(number))

    def flush(self) -> None:
        self.run.flush()


class Insert(Writer):
    """One autocommitted INSERT, with no lock and no push: the floor for a commit."""

    def __init__(self) -> None:
        self.row = Stream.objects.create()
        self.stream = f"stream-{self.row.pk}"
        self.cursor = connection.cursor()

    def write(self, number: int) -> None:
        self.cursor.execute(
            "INSERT INTO site_entry (stream_id, seq, type, data, at) VALUES (%s, %s, 'line', %s, now())",
            [self.row.pk, number, json.dumps(payload(number))],
        )

    def stored(self) -> list[int]:
        entries = Entry.objects.filter(stream=self.row).order_by("seq")
        return numbers_in(entries.values_list("data", flat=True))


class Textbook(Insert):
    def write(self, number: int) -> None:
        with transaction.atomic():
            stream = Stream.objects.select_for_update().get(pk=self.row.pk)
            stream.head += 1
            stream.save(update_fields=["head"])
            entry = Entry.objects.create(stream=stream, seq=stream.head, type="line", data=payload(number))
            text = json.dumps({"seq": entry.seq, "type": entry.type, "data": entry.data})
            send = async_to_sync(get_channel_layer().group_send)
            transaction.on_commit(partial(send, self.stream, {"type": "entry", "text": text}))


class EventStream(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.send = import_string("django_eventstream.send_event")

    def write(self, number: int) -> None:
        self.send(self.stream, "line", payload(number))

    def stored(self) -> list[int]:
        events = (
            apps.get_model("django_eventstream.Event").objects.filter(channel=self.stream).order_by("eid")
        )
        return numbers_in(events.values_list("data", flat=True))

    def address(self) -> Address:
        return Address(self.stream, f"{self.stream}:0")


@cache
def socketio_manager() -> Any:
    return import_string("socketio.RedisManager")(settings.REDIS_URL, write_only=True)


class SocketIO(Writer):
    """Stores nothing."""

    def write(self, number: int) -> None:
        socketio_manager().emit("line", payload(number), room=self.stream)


def commit_rate(kind: Callable[[], Writer], count: int) -> float:
    """Lines a second, timed until the last is committed, and then read back."""
    writer = kind()
    start = time.perf_counter()
    for number in range(1, count + 1):
        writer.write(number)
    writer.flush()
    took = time.perf_counter() - start
    verify(writer.stored(), range(1, count + 1), f"Lines committed by {type(writer).__name__}")
    writer.close()
    return count / took
