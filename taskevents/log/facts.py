"""Custom events, from a run or from outside one."""

from __future__ import annotations

from typing import Any, NamedTuple

from taskevents import payloads
from taskevents.exceptions import Conflict, InvalidPayload
from taskevents.log import incidents
from taskevents.log.append import EVENT_COLUMNS, Log
from taskevents.models import Event


class Fact(NamedTuple):
    type: str
    data: Any
    id: str | None

    @classmethod
    def checked(cls, type: str, data: Any, id: Any) -> Fact:
        type = payloads.name(type, "type")
        if type.strip().lower().startswith("task."):
            raise InvalidPayload(f"The type {type!r} is reserved, as is every type that starts with 'task.'.")
        return cls(type, payloads.clean(data, "data"), None if id is None else payloads.name(id, "id"))

    @property
    def key(self) -> str | None:
        return None if self.id is None else payloads.digest(self.id)

    def repeats(self, log: Log) -> Event | None:
        """The earlier event with this id, if there is one."""
        if self.id is None:
            return None
        same_id = Event.objects.using(log.db.alias).filter(task=log.id, key=self.key)
        for first in same_id:
            if payloads.digest(first.type, first.data) != payloads.digest(self.type, self.data):
                raise Conflict(
                    f"Event {first.seq} has the id {self.id!r} already, with another type or data."
                )
            incidents.note(log.id, "duplicate", first.seq, self.id)
            return first
        return None

    def append_to(self, log: Log) -> Event:
        log.append("fact", self.type, self.data, id=self.id)
        event = Event.from_db(log.db.alias, EVENT_COLUMNS, (log.id, *log.events[-1][1:]))
        event.is_new = True
        return event
