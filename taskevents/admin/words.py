"""Times, numbers and values, as people read them."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from django.utils import formats, timezone

from taskevents.clock import as_datetime

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: float) -> str:
    if isinstance(value, int):
        return formats.number_format(value, force_grouping=True)
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3g}"
    return number(round(value)) if abs(value) >= 1000 else formats.number_format(f"{value:.4g}")


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{number(round(seconds, 1))} s"
    whole = round(seconds)
    index = next(index for index, (_, size) in enumerate(_UNITS) if whole >= size)
    (unit, size), (small_unit, small_size) = _UNITS[index : index + 2]
    rest = whole % size // small_size
    return f"{whole // size} {unit}" + (f" {rest} {small_unit}" if rest else "")


def local(epoch: float) -> datetime:
    moment = as_datetime(epoch)
    return timezone.localtime(moment) if moment.tzinfo else moment


def time_of_day(epoch: float) -> str:
    return local(epoch).time().isoformat("milliseconds")


def moment(epoch: float) -> str:
    return f"{local(epoch):%Y-%m-%d %H:%M:%S}"


def text(value: Any, limit: int | None = None, indent: int | None = None) -> str:
    """A string as it is, and anything else as JSON. A lone surrogate can't be sent, so it is replaced."""
    whole = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
    shown = whole if limit is None or len(whole) <= limit else whole[:limit] + "…"
    return shown.encode(errors="replace").decode()


def percent(fraction: float) -> str:
    """For an SVG attribute. A strict CSP allows those, where it allows no inline style."""
    return f"{min(max(fraction, 0), 1) * 100:.2f}%"
