"""The fixtures that every test may use. docs/development.md describes them."""

import contextlib
import os
import runpy
import signal
import sys

import django
import httpx
import pytest
from django.core.management import call_command
from django.db import connections

from tests.support.ports import free_port
from tests.support.processes import ROOT, Process, as_variable
from tests.support.programs import MissingProgram
from tests.support.servers import DATABASES, Redis, Web
from tests.support.sessions import httpx_options
from tests.support.spawning import Spawned
from tests.support.waiting import TIMEOUT

SETTINGS = "tests.site.settings"
SITE_OPTIONS = str(ROOT / "tests/site/options.py")
SLOW_FIXTURES = {"browser", "managed"}
database_key = pytest.StashKey()
redis_port_key = pytest.StashKey()
logs_key = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--database", choices=list(DATABASES), default="postgresql")


def pytest_configure(config):
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        return  # xdist's controller runs no tests, and its workers would inherit these addresses.
    # The addresses are fixed now, because Django, Celery and RQ read them once. The servers start on demand.
    config.stash[database_key] = database = DATABASES[config.getoption("database")](durable=False)
    config.stash[redis_port_key] = redis_port = free_port()
    config.add_cleanup(database.close)
    os.environ.update(
        DJANGO_SETTINGS_MODULE=SETTINGS,
        DATABASE_URL=database.url,
        REDIS_URL=f"redis://127.0.0.1:{redis_port}/0",
        LAYER="none",
    )
    django.setup()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a terminated run stops its servers.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell has children ignore it.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and os.environ.get("CI") != "true":
        report.outcome = "skipped"
        report.longrepr = (__file__, 0, str(call.excinfo.value))
    if report.failed:
        report.sections += [(f"log of {each!r}", each.log[-8000:]) for each in item.stash.get(logs_key, [])]
    # Tests log lone surrogates, which xdist can't send.
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(scope="session")
def database(pytestconfig):
    """The server behind the test database."""
    return pytestconfig.stash[database_key].start()


@pytest.fixture(scope="session")
def django_db_setup(database, django_test_environment, django_db_blocker):
    # The server is a throwaway, so tests use DATABASE_URL itself and subprocesses see the same rows.
    with django_db_blocker.unblock():
        call_command("migrate", run_syncdb=True, verbosity=0)
    yield
    with django_db_blocker.unblock():
        connections.close_all()


@pytest.fixture
def configure(monkeypatch, settings):
    """Set the test site's variables, for this process and for those started afterwards."""

    def configure(**variables):
        before = runpy.run_path(SITE_OPTIONS)
        for name, value in variables.items():
            monkeypatch.setenv(name, as_variable(value))
        for name, value in runpy.run_path(SITE_OPTIONS).items():
            if name.isupper() and value != before.get(name):
                setattr(settings, name, value)

    return configure


@pytest.fixture
def managed(request, transactional_db):
    """Enter a `Process` or a server, and show its log if the test fails.

    It ends before the tables are emptied, which its locks would block.
    """
    with contextlib.ExitStack() as stack:

        def managed(resource):
            request.node.stash.setdefault(logs_key, []).append(resource)
            return stack.enter_context(resource)

        yield managed


@pytest.fixture
def redis(pytestconfig, configure):
    """An empty Redis at REDIS_URL, with the core channel layer on it."""
    with Redis(pytestconfig.stash[redis_port_key]) as server:
        configure(LAYER="core")
        yield server


@pytest.fixture
def process(managed):
    return lambda *argv, **options: managed(Process(*argv, **options))


@pytest.fixture
def manage(process):
    """Start a management command of the test site."""
    return lambda *argv, **options: process(sys.executable, "-m", "django", *argv, **options)


@pytest.fixture
def spawn(managed):
    return lambda function, *args, **options: managed(Spawned(function, *args, **options))


@pytest.fixture
def web(managed):
    return lambda *args, **options: managed(Web(*args, **options))


@pytest.fixture
def user(django_user_model):
    return django_user_model.objects.create_user("alice", password="password")


@pytest.fixture
def http():
    """Make an httpx client for a web server, logged in if a user is given."""
    with contextlib.ExitStack() as stack:

        def http(server, user=None):
            options = httpx_options(user) if user else {}
            client = httpx.Client(base_url=server.url, timeout=TIMEOUT, trust_env=False, **options)
            return stack.enter_context(client)

        yield http


@pytest.fixture(scope="session")
def browser():
    from tests.support.browser import chromium  # Slow to import, and most runs have no use for it.

    with chromium() as browser:
        yield browser


@pytest.fixture
def page_errors():
    """Uncaught errors of the test's pages. A test that expects one removes it."""
    errors = []
    yield errors
    assert not errors


@pytest.fixture
def new_context(browser, page_errors):
    """Make a browser context, with cookies of its own."""
    with contextlib.ExitStack() as stack:

        def new_context(**options):
            context = stack.enter_context(browser.new_context(**options))
            context.on("weberror", lambda event: page_errors.append(event.error.stack or event.error.message))
            return context

        yield new_context


@pytest.fixture
def page(new_context):
    return new_context().new_page()
