"""What both ends of the remote workers' HTTP API agree on. This module needs no Django settings."""

from __future__ import annotations

from typing import Any

from taskevents import payloads
from taskevents.exceptions import InvalidPayload

MAX_CALLS = 1000


def plain_json(values: dict[str, Any], label: str) -> dict[str, Any]:
    """A copy of values that any language reads back as they are."""
    cleaned: dict[str, Any] = payloads.clean(values, label)
    for key, value in values.items():
        if cleaned[key] != value:
            raise InvalidPayload(f"{label}[{key!r:.60}] would not come back from JSON as it is.")
    return cleaned
