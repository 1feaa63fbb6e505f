"""Private values (arguments, checkpoints, `once` results), which come back exactly or are refused."""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from taskevents.payloads import MAX_DEPTH, Refusal

MAX_BYTES = 8 * 1024 * 1024
_TOO_BIG = f"is too big: the limit is {MAX_BYTES // 2**20} MiB"
_TAG = "\0"


def _pack_moment(value: datetime | time) -> list[Any]:
    zone = getattr(value.tzinfo, "key", None)
    if not zone and value.tzinfo is not None and type(value.tzinfo) is not timezone:
        raise Refusal("has a time zone that is neither a ZoneInfo nor a fixed offset")
    return [value.isoformat(), zone, value.fold]


def _unpack_moment(kind: Any, spelled: str, zone: str | None, fold: int) -> Any:
    value = kind.fromisoformat(spelled)
    return value.replace(fold=fold, tzinfo=ZoneInfo(zone) if zone else value.tzinfo)


_CODECS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    dict: (lambda value: [list(pair) for pair in value.items()], dict),
    bytes: (lambda value: b64encode(value).decode(), b64decode),
    UUID: (str, UUID),
    Decimal: (str, Decimal),
    date: (date.isoformat, date.fromisoformat),
    datetime: (_pack_moment, lambda parts: _unpack_moment(datetime, *parts)),
    time: (_pack_moment, lambda parts: _unpack_moment(time, *parts)),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
}
_UNPACK = {kind.__name__: unpack for kind, (_, unpack) in _CODECS.items()}


def dumps(value: Any, label: str) -> str:
    try:
        stored = json.dumps(_pack(value, 0, [MAX_BYTES]), separators=(",", ":"))
        if len(stored) > MAX_BYTES:
            raise Refusal(_TOO_BIG)
    except Refusal as refusal:
        raise refusal.named(label) from None
    return stored


def loads(stored: str) -> Any:
    return json.loads(
        stored, object_hook=lambda item: _UNPACK[item[_TAG]](item["v"]) if _TAG in item else item
    )


def _pack(value: Any, depth: int, room: list[int]) -> Any:
    kind = type(value)
    room[0] -= len(value) + 2 if kind is str else 2
    if room[0] < 0:
        raise Refusal(_TOO_BIG)
    if kind is int and value.bit_length() > 10_000:
        raise Refusal("is an integer of more than 3,000 digits")
    if value is None or kind in (str, int, float, bool):
        return value
    if depth == MAX_DEPTH:
        raise Refusal(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if kind is list or (kind is dict and all(type(key) is str and key != _TAG for key in value)):
        members = {}
        for key, item in enumerate(value) if kind is list else value.items():
            try:
                members[key] = _pack(item, depth + 1, room)
            except Refusal as refusal:
                refusal.path.append(key)
                raise
        return list(members.values()) if kind is list else members
    if kind not in _CODECS:
        advice = "its primary key" if hasattr(value, "pk") else "plain data"
        raise Refusal(f"is of type {kind.__name__}, which can't be stored exactly; pass {advice}")
    return {_TAG: kind.__name__, "v": _pack(_CODECS[kind][0](value), depth, room)}
