"""The test site with a hub that never compares heads, so that only a push can deliver an event."""

import asyncio
from importlib import import_module

from tests.site.asgi import application  # noqa: F401

import_module("taskevents.live.hub").Hub._check_heads = lambda *_: asyncio.Event().wait()
