"""What callers hand us, checked before a transaction opens and made safe for every database and browser."""

from __future__ import annotations

import hashlib
import json
import math
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.serializers.json import DjangoJSONEncoder
from django.utils.functional import Promise

from taskevents.exceptions import InvalidPayload, NotFound

MAX_EVENT_BYTES = 256 * 1024
MAX_PAYLOAD_BYTES = MAX_EVENT_BYTES - 8 * 1024  # Leaves room for the rest of the event.
MAX_DEPTH = 64
MAX_NAME = 200
MAX_TEXT = 16_000  # Characters that always fit in an event: one takes at most 12 bytes.
MAX_DIAGNOSTICS = 64_000
MAX_SECONDS = 10 * 365 * 86_400
MAX_SAFE_INTEGER = 2**53

# ASCII output keeps NUL and lone surrogates intact in any text column, and makes len() count bytes.
encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
_convert = DjangoJSONEncoder().default


class Refusal(Exception):
    """Collects the path to a bad value as it unwinds, so good values pay nothing for it."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[Any] = []

    def named(self, label: str) -> InvalidPayload:
        path = "".join(f"[{key!r:.60}]" for key in self.path[::-1][:8])
        return InvalidPayload(f"{label}{path} {self.problem}.")


def clean(value: Any, label: str) -> Any:
    """A copy of `value` in plain JSON types, as a browser will read it."""
    room = [MAX_PAYLOAD_BYTES]
    try:
        cleaned = _clean(value, 0, room)
    except Refusal as refusal:
        raise refusal.named(label) from None
    # The walk counts characters, and only bounds the work; escapes and digits can multiply them.
    if (MAX_PAYLOAD_BYTES - room[0]) * 12 > MAX_PAYLOAD_BYTES and len(encode(cleaned)) > MAX_PAYLOAD_BYTES:
        raise Refusal(_TOO_BIG).named(label)
    return cleaned


_TOO_BIG = f"is too big: the limit is {MAX_PAYLOAD_BYTES // 1024} KiB of JSON"


def _clean(value: Any, depth: int, room: list[int]) -> Any:
    room[0] -= len(value) + 2 if isinstance(value, str) else 2
    if room[0] < 0:
        raise Refusal(_TOO_BIG)
    if isinstance(value, str):
        return str.__str__(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if value.bit_length() > 10_000:
            raise Refusal("is an integer of more than 3,000 digits")
        return int(value) if abs(value) <= MAX_SAFE_INTEGER else _clean(str(int(value)), depth, room)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if not isinstance(value, dict | list | tuple):
        try:
            return _clean(_convert(value), depth, room)
        except TypeError, ValueError:
            raise Refusal(f"is of type {type(value).__name__}, which JSON can't hold") from None
    if depth == MAX_DEPTH:
        raise Refusal(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")
    key: Any = None
    try:
        if isinstance(value, dict):
            members = {}
            for key, item in value.items():
                if (spelled := _clean(_key(key), depth, room)) in members:
                    raise Refusal(f"has the same JSON key as another, {spelled!r:.60}")
                members[spelled] = _clean(item, depth + 1, room)
            return members
        items = []
        for key, item in enumerate(value):  # noqa: B007 (the handler below reads it)
            items.append(_clean(item, depth + 1, room))
        return items
    except Refusal as refusal:
        refusal.path.append(key)
        raise


def _key(key: Any) -> str:
    if isinstance(key, str):
        return key
    if key is None or isinstance(key, int | float):
        return json.dumps(key)
    raise Refusal(f"has a key of type {type(key).__name__}, which JSON can't hold")


def text(value: Any, label: str, limit: float = math.inf) -> str:
    if not isinstance(value, str | Promise):
        raise InvalidPayload(f"{label} must be text, not {type(value).__name__}.")
    if len(plain := str.__str__(str(value))) > limit:
        raise InvalidPayload(f"{label} is {len(plain):,} characters long; the limit is {limit:,}.")
    return plain


def name(value: Any, label: str, *, blank: bool = False) -> str:
    """Short text that goes in a column of its own."""
    checked = text(str(value) if type(value) in (int, UUID) else value, label, MAX_NAME)
    if not blank and not checked.strip():
        raise InvalidPayload(f"{label} can't be empty.")
    if storable(checked) != checked:
        raise InvalidPayload(f"{label} can't hold a NUL character or a lone surrogate: {checked!r}.")
    return checked


def storable(value: str) -> str:
    """Any text, made fit for a text column. The start and the end of a long one are kept."""
    if len(value) > MAX_DIAGNOSTICS:
        value = f"{value[: MAX_DIAGNOSTICS // 2]}\n[…]\n{value[-MAX_DIAGNOSTICS // 2 :]}"
    return value.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def seconds(value: Any, label: str, *, zero: bool = False) -> float:
    length = value.total_seconds() if isinstance(value, timedelta) else value
    if type(length) in (int, float) and 0 <= length <= MAX_SECONDS and (zero or length):
        return float(length)
    raise InvalidPayload(f"{label} must be a positive number of seconds or a timedelta, not {value!r:.60}.")


def task_id(value: Any) -> UUID:
    """The id of a task, from the task itself, a UUID or any usual spelling of one."""
    value = getattr(value, "pk", value)
    if isinstance(value, UUID):
        return value
    try:
        return UUID(str(value).strip().lower())
    except ValueError:
        raise NotFound(f"{value!r:.60} is not a task id; an id is a UUID.") from None


def digest(*parts: Any) -> str:
    """Lowercase hex, because MySQL's unique keys ignore case, accents and trailing spaces."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=16).hexdigest()
