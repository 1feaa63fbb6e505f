"""The system's Chromium, driven by Playwright's sync API."""

import asyncio
import contextlib
import inspect

import pytest
from playwright._impl._sync_base import EventContextManager, EventInfo, SyncBase
from playwright.sync_api import _generated, expect, sync_playwright

from tests.support.programs import find_program
from tests.support.waiting import TIMEOUT

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextlib.contextmanager
def _running(loop):
    previous = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(previous)


def _api_methods():
    for cls in (EventContextManager, EventInfo, SyncBase, *vars(_generated).values()):
        if inspect.isclass(cls) and cls.__module__ in (SyncBase.__module__, _generated.__name__):
            yield from ((cls, name, member) for name, member in vars(cls).items())


@contextlib.contextmanager
def _playwright():
    """Playwright marks its loop as running in this thread even between calls, when it is parked.

    The ORM and `asyncio.run` would refuse to work, so the mark is kept only during its calls. Turning
    Django's check off instead would hide real blocking calls in our async code.
    """
    with _running(None):
        playwright = sync_playwright().start()
    in_loop = _running(playwright._loop)
    with pytest.MonkeyPatch.context() as patch:
        for cls, name, member in list(_api_methods()):
            if inspect.isfunction(member):
                patch.setattr(cls, name, in_loop(member))
            elif isinstance(member, property):
                patch.setattr(cls, name, member.getter(in_loop(member.fget)))
        try:
            yield playwright
        finally:
            in_loop(playwright.stop)()


@contextlib.contextmanager
def chromium():
    """Yield a Playwright `Browser`."""
    executable = find_program("chromium", "chromium-browser", "google-chrome", package="chromium")
    expect.set_options(timeout=TIMEOUT * 1000)
    with (
        _playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=FLAGS) as browser,
    ):
        yield browser
