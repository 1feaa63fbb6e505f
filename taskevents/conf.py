"""The validated `TASKEVENTS` setting."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

BACKENDS = ("django", "celery", "rq")


@dataclass(frozen=True)
class Options:
    BACKEND: str = "django"
    POLICY: str = "taskevents.access.Policy"
    CHANNEL_LAYER: str = "default"
    TICKET_AGE: float = 60
    TOKEN_AGE: float = 3600
    HEARTBEAT: float = 15
    CANCEL_GRACE: float = 60
    RESEND_AFTER: float = 60


@cache
def options() -> Options:
    given = getattr(settings, "TASKEVENTS", {})
    if not isinstance(given, dict):
        raise ImproperlyConfigured(f"TASKEVENTS must be a dict, not {given!r}.")
    return Options(**{key: _checked(key, value) for key, value in given.items()})


def _checked(key: str, value: Any) -> Any:
    defaults = {field.name: field.default for field in fields(Options)}
    if key not in defaults:
        nearest = get_close_matches(str(key).upper(), defaults, n=1, cutoff=0)[0]
        raise ImproperlyConfigured(f"TASKEVENTS has no option {key!r}. The nearest is {nearest!r}.")
    if key == "BACKEND":
        if (backend := str(value).strip().lower()) in BACKENDS:
            return backend
        expected = f"one of {', '.join(map(repr, BACKENDS))}"
    elif isinstance(defaults[key], str):
        if isinstance(value, str) and value.strip():
            return value.strip()
        expected = "a non-empty string"
    else:
        if type(value) in (int, float) and 0 < value < math.inf:
            return value
        expected = "a positive number of seconds"
    raise ImproperlyConfigured(f"TASKEVENTS[{key!r}] must be {expected}, not {value!r}.")


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "TASKEVENTS":
        options.cache_clear()
