import re
import sys
from types import ModuleType
from weakref import WeakSet

import psycopg
import pytest
from django.core import checks
from django.db import connection, connections
from django.urls import include, path, re_path

import taskevents
from taskevents.asgi import TaskEventsMiddleware, with_taskevents
from taskevents.jobs import definition
from tests.support.processes import ROOT

OURS = include("taskevents.urls")
REDIS = "channels_redis.core.RedisChannelLayer"


def found(databases=()):
    messages = checks.run_checks(tags=["taskevents"], include_deployment_checks=True, databases=databases)
    return {message.id.removeprefix("taskevents."): message for message in messages}


def only(check_id, **options):
    """The message and hint of the one check that speaks."""
    messages = found(**options)
    assert list(messages) == [check_id]
    assert messages[check_id].hint
    return f"{messages[check_id].msg} {messages[check_id].hint}"


def page(request): ...


@pytest.fixture(autouse=True)
def no_jobs(monkeypatch):
    monkeypatch.setattr(definition, "_registry", {})


@pytest.fixture
def module(monkeypatch):
    def module(name, **members):
        monkeypatch.setitem(sys.modules, name, made := ModuleType(name))
        vars(made).update(members)
        return name

    return module


@pytest.fixture
def database_is(monkeypatch):
    def database_is(vendor, **changes):
        connection = connections["default"]
        monkeypatch.setattr(connection, "vendor", vendor)
        monkeypatch.setattr(connection, "settings_dict", connection.settings_dict | {"OPTIONS": {}} | changes)

    return database_is


@pytest.fixture
def uninstall(monkeypatch):
    def uninstall(backend, *packages):
        monkeypatch.delitem(sys.modules, f"taskevents.jobs.on_{backend}", raising=False)
        for package in packages:
            monkeypatch.setitem(sys.modules, package, None)

    return uninstall


@pytest.mark.every_database
def test_a_sound_site_hears_nothing(db):
    assert found(databases=["default"]) == {}


def test_the_docs_list_exactly_the_checks_that_exist():
    in_code = re.findall(r'id="taskevents\.(\w+)"', (ROOT / "taskevents/checks.py").read_text())
    in_docs = re.findall(r"^\| `([EW]\d+)`", (ROOT / "docs/diagnosis.md").read_text(), re.MULTILINE)
    assert in_docs == sorted(set(in_code))


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"BACKEN": "rq"}, "The nearest is 'BACKEND'"),
        ({"HEARTBEAT": "15"}, "positive number of seconds, not '15'"),
        (["BACKEND"], "must be a dict"),
    ],
)
def test_bad_options_are_reported_alone(settings, given, said):
    settings.TASKEVENTS = given
    assert said in only("E001")


@pytest.mark.parametrize("policy", ["no.such.Policy", "nodots", "taskevents.access.admit", "builtins.dict"])
def test_policy(settings, policy):
    settings.TASKEVENTS = {"POLICY": policy}
    assert "subclass of taskevents.access.Policy" in only("E002")


def test_a_chosen_queue_must_be_installed(settings, uninstall):
    uninstall("celery", "celery")
    settings.TASKEVENTS = {"BACKEND": "celery"}
    assert "pip install 'django-taskevents[celery]'" in only("E003")


def test_unsupported_database(database_is):
    database_is("oracle")
    assert "router" in only("E004")


def test_autocommit_off(database_is):
    database_is("postgresql", AUTOCOMMIT=False)
    assert "DATABASES['default']['AUTOCOMMIT']" in only("E005")


def test_a_server_without_skip_locked(db, monkeypatch):
    monkeypatch.setattr(connection.features, "has_select_for_update_skip_locked", False)
    assert found() == {}  # Only `migrate` and `check --database` may ask the server.
    assert "MariaDB 10.6" in only("E006", databases=["default"])


def test_sqlite_needs_immediate_only_with_atomic_requests(database_is):
    database_is("sqlite")
    assert found() == {}
    database_is("sqlite", ATOMIC_REQUESTS=True)
    assert "'transaction_mode': 'IMMEDIATE'" in only("W001")
    database_is("sqlite", ATOMIC_REQUESTS=True, OPTIONS={"transaction_mode": "immediate"})
    assert found() == {}


@pytest.mark.parametrize(
    ("vendor", "strict", "sound"),
    [
        ("postgresql", psycopg.IsolationLevel.SERIALIZABLE, psycopg.IsolationLevel.READ_COMMITTED),
        ("postgresql", 3, 2),
        ("mysql", "Repeatable Read", "read committed"),
    ],
)
def test_isolation_in_the_settings(database_is, vendor, strict, sound):
    database_is(vendor, OPTIONS={"isolation_level": strict})
    assert re.search(r"\['isolation_level'\] to .*read.committed", only("W002"), re.IGNORECASE)
    database_is(vendor, OPTIONS={"isolation_level": sound})
    assert found() == {}


@pytest.mark.every_database
def test_isolation_on_the_server(transactional_db):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one level of isolation.")
    scope = "SESSION CHARACTERISTICS AS" if connection.vendor == "postgresql" else "SESSION"
    try:
        with connection.cursor() as cursor:
            cursor.execute(f"SET {scope} TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert "READ COMMITTED" in only("W002", databases=["default"])
    finally:
        connection.close()


def test_a_router_that_bars_our_tables(settings):
    class Router:
        def allow_migrate(self, db, app_label, model_name=None, **hints):
            return model_name != "event"

    settings.DATABASE_ROUTERS = [Router()]
    assert "no table for Event." in only("W003")


def test_a_named_layer_must_exist(settings):
    settings.TASKEVENTS = {"CHANNEL_LAYER": "pushes"}
    assert "'pushes'" in only("W004")


@pytest.mark.parametrize(
    "layer", [{"BACKEND": "asgi_redis.RedisChannelLayer"}, {"BACKEND": REDIS, "CONFIG": {"host": "redis"}}]
)
def test_a_layer_that_cannot_load(settings, layer):
    settings.CHANNEL_LAYERS = {"default": layer}
    assert REDIS in only("W005")


@pytest.mark.parametrize("layer", ["core", "pubsub", "memory", "none"])
def test_stock_layers_are_fine_even_with_redis_down(configure, layer):
    configure(LAYER=layer)
    assert found() == {}


@pytest.mark.parametrize(
    ("patterns", "check_id"),
    [
        ([], "W006"),
        ([path("api/", include(([path("tasks/", OURS)], "api")))], "W006"),
        ([path("<slug:tenant>/tasks/", OURS)], "W006"),
        ([re_path("^.*$", page), path("tasks/", OURS)], "W007"),
        ([path("tasks/<uuid:pk>/", page), path("tasks/", OURS)], "W007"),
    ],
)
def test_urls(settings, module, request, patterns, check_id):
    settings.ROOT_URLCONF = module(request.node.name, urlpatterns=patterns)
    assert "taskevents.urls" in only(check_id)


def test_a_catch_all_below_ours_and_settings_with_no_urls_are_fine(settings, module):
    settings.ROOT_URLCONF = module("catch_all_last", urlpatterns=[path("jobs/", OURS), re_path("", page)])
    assert found() == {}
    del settings.ROOT_URLCONF
    assert found() == {}


def test_templates(settings):
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"APP_DIRS": False}]
    assert "APP_DIRS" in only("W008")
    settings.TEMPLATES = []
    assert found() == {}


def test_static_files(settings):
    settings.STATICFILES_FINDERS = ["django.contrib.staticfiles.finders.FileSystemFinder"]
    assert "AppDirectoriesFinder" in only("W009")


def test_asgi_may_be_wrapped_at_any_depth(settings, module, monkeypatch):
    monkeypatch.setattr(TaskEventsMiddleware, "instances", WeakSet())
    settings.ASGI_APPLICATION = module("bare_asgi", application=page) + ".application"
    assert "with_taskevents(application)" in only("W010")
    inner = with_taskevents(page)
    settings.ASGI_APPLICATION = module("deep_asgi", application=lambda *args: inner(*args)) + ".application"
    assert found() == {}


def test_jobs_with_no_worker_matter_only_in_deployment(settings):
    settings.TASKS = {"default": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"}}
    assert found() == {}
    settings.TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
    taskevents.job(page)
    assert found() == {}
    del settings.TASKS
    assert "ImmediateBackend" in only("W011")
    assert checks.run_checks(tags=["taskevents"], databases=()) == []
