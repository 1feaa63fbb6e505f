from __future__ import annotations

import re
from typing import Any, NamedTuple

from taskevents.exceptions import InvalidPayload

MARK_LENGTH = 6
_SPELLING = re.compile(rf"([0-9]{{1,15}})(?:-([0-9a-f]{{{MARK_LENGTH}}}))?")


class Cursor(NamedTuple):
    """A place in a log. The mark is random, so it tells this history's event from another's at that seq."""

    seq: int
    mark: str = ""

    def __str__(self) -> str:
        return f"{self.seq}-{self.mark}" if self.mark else str(self.seq)

    @classmethod
    def parse(cls, value: Any) -> Cursor:
        match = isinstance(value, str | int | Cursor) and _SPELLING.fullmatch(str(value).strip().lower())
        if not match:
            raise InvalidPayload(f"{value!r:.60} is not a cursor; pass an event's cursor or seq, or 0.")
        return cls(int(match[1]), match[2] or "")

    @classmethod
    def of(cls, seq: int, body: str) -> Cursor:
        """Without parsing the event: its cursor comes first, after the seq."""
        start = body.find("-") + 1
        return cls(seq, body[start : start + MARK_LENGTH])
