"""Fixtures for tests that talk to a real server."""

import contextlib

import pytest
from websockets.sync.client import connect

import taskevents
from tests.live.viewers import Socket
from tests.support.servers import Redis, Web
from tests.support.waiting import TIMEOUT

on_both_servers = pytest.mark.parametrize("site", ["daphne", "uvicorn"], indirect=True)


@pytest.fixture(scope="package")
def shared_sites(django_db_setup):
    """Starts each server when a test first wants it."""
    with contextlib.ExitStack() as stack:
        layer, started = {"LAYER": "core", "REDIS_URL": stack.enter_context(Redis()).url}, {}

        def shared(name):
            if name not in started:
                options = {"HEARTBEAT": 0.5, "POLICY": "tests.live.policies.FailsForOneUser"}
                started[name] = stack.enter_context(Web(name, env=layer | {"TASKEVENTS": options}))
            return started[name], layer

        yield shared


@pytest.fixture
def site(request, shared_sites, managed, configure):
    """A shared server on Redis. A traceback in its log fails the test, unless `logged` is moved past it."""
    server, layer = shared_sites(getattr(request, "param", "daphne"))
    configure(**layer)
    server.logged = len(server.log)
    yield server
    assert "Traceback" not in (log := server.log[server.logged :]), log[-6000:]


@pytest.fixture
def socket(managed):
    """Open a WebSocket to a server, with a ticket if a user is given."""
    from taskevents import tokens  # A conftest is imported before Django is set up.

    with contextlib.ExitStack() as stack:

        def socket(server, user=None, **options):
            options = {"proxy": None, "ping_interval": None, "compression": None} | options
            opening = connect(server.ws_url, open_timeout=TIMEOUT, close_timeout=0.1, **options)
            opened = Socket(stack.enter_context(opening))
            if user:
                opened.send("auth", ticket=tokens.ticket(user))
            return opened

        yield socket


@pytest.fixture
def task(user):
    return taskevents.create("import", owner=user)


@pytest.fixture
def stranger(django_user_model):
    return django_user_model.objects.create_user("bob")
