"""System checks. Each names something that taskevents can't put right by itself, with the fix as its hint."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any
from uuid import UUID

from channels.layers import channel_layers
from django.apps import apps
from django.conf import settings
from django.contrib.staticfiles import finders
from django.core import checks
from django.core.checks import CheckMessage, Error, Tags, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django.template import TemplateDoesNotExist, engines
from django.template.backends.django import DjangoTemplates
from django.template.loader import get_template
from django.urls import NoReverseMatch, Resolver404, get_resolver, get_script_prefix, resolve, reverse
from django.utils.module_loading import import_string

from taskevents.access import Policy
from taskevents.asgi import TaskEventsMiddleware
from taskevents.conf import options
from taskevents.jobs import definition
from taskevents.jobs.dispatch import adapter
from taskevents.models import Task, database
from taskevents.publisher import shared_layer_alias

TAG = "taskevents"

Messages = Iterator[CheckMessage]

_ISOLATION_QUERIES = {"postgresql": "SHOW transaction_isolation", "mysql": "SELECT @@transaction_isolation"}
_ISOLATION_FIXES = {"postgresql": "psycopg.IsolationLevel.READ_COMMITTED", "mysql": "'read committed'"}


@checks.register(TAG)
def check_options(**_: Any) -> list[CheckMessage]:
    try:
        options()
    except ImproperlyConfigured as error:
        return [Error(str(error), "Correct it, or remove it to get the default.", id="taskevents.E001")]
    return []


def _check(*tags: str, deploy: bool = False) -> Callable[[Callable[..., Messages]], Any]:
    """Register a generator of messages, to run once the options are valid."""

    def register(find: Callable[..., Messages]) -> Any:
        @wraps(find)
        def check(**arguments: Any) -> list[CheckMessage]:
            return [] if check_options() else list(find(**arguments))

        return checks.register(TAG, *tags, deploy=deploy)(check)

    return register


@_check()
def check_policy(**_: Any) -> Messages:
    path, hint = options().POLICY, "Give the dotted path of a subclass of taskevents.access.Policy."
    try:
        policy = import_string(path)
    except ImportError as error:
        yield Error(f"TASKEVENTS['POLICY'] can't be imported: {error}.", hint, id="taskevents.E002")
    else:
        if not (isinstance(policy, type) and issubclass(policy, Policy)):
            yield Error(f"TASKEVENTS['POLICY'] is {path!r}, which is no policy.", hint, id="taskevents.E002")


def _has_urls() -> bool:
    """A worker's settings may have none."""
    return bool(getattr(settings, "ROOT_URLCONF", None))


def _has_jobs() -> bool:
    if _has_urls():
        get_resolver().url_patterns  # noqa: B018 (the views import the jobs that they start)
    return bool(definition._registry)


@_check()
def check_queue(**_: Any) -> Messages:
    if "BACKEND" in getattr(settings, "TASKEVENTS", {}) or _has_jobs():
        try:
            adapter()
        except ImproperlyConfigured as error:
            yield Error(
                f"Jobs can't be sent to their queue. {error}",
                "Install and configure that queue, or name the site's own in TASKEVENTS['BACKEND'].",
                id="taskevents.E003",
            )


@_check()
def check_database_settings(**_: Any) -> Messages:
    db = connections[database()]
    given, place = db.settings_dict["OPTIONS"], f"DATABASES[{db.alias!r}]"
    if db.vendor not in ("postgresql", "mysql", "sqlite"):
        yield Error(
            f"{place} is not PostgreSQL, MySQL, MariaDB or SQLite.",
            "Add one of those as another alias, and a database router that sends the app 'taskevents' there.",
            id="taskevents.E004",
        )
    if not db.settings_dict["AUTOCOMMIT"]:
        yield Error(
            f"{place} has AUTOCOMMIT off, so no viewer would ever see an event.",
            f"Remove {place}['AUTOCOMMIT'], or route the app 'taskevents' to an alias without it.",
            id="taskevents.E005",
        )
    deferred = str(given.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE")
    if db.vendor == "sqlite" and db.settings_dict["ATOMIC_REQUESTS"] and deferred:
        yield Warning(
            "With ATOMIC_REQUESTS on SQLite, a request that reads and then writes fails with "
            "'database is locked' if a worker reports in between.",
            f"Add 'transaction_mode': 'IMMEDIATE' to {place}['OPTIONS'].",
            id="taskevents.W001",
        )
    if level := given.get("isolation_level"):
        yield from _isolation(db, getattr(level, "name", level))


@_check(Tags.database)
def check_database_server(databases: Collection[str] | None = None, **_: Any) -> Messages:
    db: Any = connections[database()]
    if db.alias not in (databases or ()) or db.vendor not in _ISOLATION_QUERIES:
        return
    if not (db.features.supports_transactions and db.features.has_select_for_update_skip_locked):
        yield Error(
            f"The server of DATABASES[{db.alias!r}] lacks transactions or SKIP LOCKED.",
            "Use MySQL 8 or MariaDB 10.6 or later, with InnoDB as the default storage engine.",
            id="taskevents.E006",
        )
    if not db.settings_dict["OPTIONS"].get("isolation_level"):  # Then the server's default may apply.
        is_mariadb = db.vendor == "mysql" and db.mysql_is_mariadb
        with db.cursor() as cursor:
            cursor.execute("SELECT @@tx_isolation" if is_mariadb else _ISOLATION_QUERIES[db.vendor])
            yield from _isolation(db, cursor.fetchone()[0])


def _isolation(db: Any, level: Any) -> Messages:
    name = str(level).upper().replace("_", " ").replace("-", " ")
    if db.vendor in _ISOLATION_FIXES and name in ("REPEATABLE READ", "SERIALIZABLE", "3", "4"):
        yield Warning(
            f"DATABASES[{db.alias!r}] isolates transactions above READ COMMITTED, "
            "so those of a worker can fail when its reports are written in the background.",
            f"Set DATABASES[{db.alias!r}]['OPTIONS']['isolation_level'] to {_ISOLATION_FIXES[db.vendor]}.",
            id="taskevents.W002",
        )


@_check()
def check_routers(**_: Any) -> Messages:
    alias, models = database(), apps.get_app_config(Task._meta.app_label).get_models()
    if barred := [model.__name__ for model in models if not router.allow_migrate_model(alias, model)]:
        yield Warning(
            f"Tasks are written to {alias!r}, where a router allows no table for {', '.join(barred)}.",
            "Make the router's db_for_write and allow_migrate agree on one alias for the app 'taskevents'.",
            id="taskevents.W003",
        )


@_check()
def check_layer(**_: Any) -> Messages:
    named = getattr(settings, "TASKEVENTS", {}).get("CHANNEL_LAYER") and options().CHANNEL_LAYER
    if named and named not in getattr(settings, "CHANNEL_LAYERS", {}):
        yield Warning(
            f"TASKEVENTS['CHANNEL_LAYER'] is {named!r}, but CHANNEL_LAYERS has no such layer.",
            "Add the layer, or remove the option. Until then events are found on a timer.",
            id="taskevents.W004",
        )
    if alias := shared_layer_alias():
        try:
            channel_layers.make_backend(alias)  # This connects to nothing.
        except Exception as error:
            yield Warning(
                f"CHANNEL_LAYERS[{alias!r}] can't be loaded: {error}",
                "For Redis, write {'BACKEND': 'channels_redis.core.RedisChannelLayer', "
                "'CONFIG': {'hosts': ['redis://127.0.0.1:6379']}}.",
                id="taskevents.W005",
            )


@_check(Tags.urls)
def check_urls(**_: Any) -> Messages:
    if not _has_urls():
        return
    try:
        prefix = "/" + reverse("taskevents:list").removeprefix(get_script_prefix())
    except NoReverseMatch:
        yield Warning(
            "The URLconf does not include taskevents.urls, so no browser can watch a task.",
            "Add path('tasks/', include('taskevents.urls')) to urlpatterns, "
            "outside any other namespace and with no parameter in its prefix.",
            id="taskevents.W006",
        )
        return
    for path in (prefix + rest for rest in ("poll/", "ticket/", "ws/", f"{UUID(int=0)}/")):
        with suppress(Resolver404):
            if "taskevents" not in (match := resolve(path)).app_names:
                yield Warning(
                    f"The URL pattern {match.route!r} takes {path} before taskevents.urls can.",
                    "Include taskevents.urls above that pattern, or at a prefix of its own.",
                    id="taskevents.W007",
                )
                return


@_check(Tags.templates)
def check_templates(**_: Any) -> Messages:
    if any(isinstance(engine, DjangoTemplates) for engine in engines.all()):
        try:
            get_template("taskevents/card.html")
        except TemplateDoesNotExist:
            yield Warning(
                "The templates of taskevents can't be found.",
                "Set APP_DIRS to True in TEMPLATES, "
                "or add 'django.template.loaders.app_directories.Loader' to its loaders.",
                id="taskevents.W008",
            )


@_check(Tags.staticfiles)
def check_static_files(**_: Any) -> Messages:
    if apps.is_installed("django.contrib.staticfiles") and not finders.find("taskevents/client.js"):
        yield Warning(
            "The scripts of taskevents can't be found, so a bar would be painted and never move.",
            "Add 'django.contrib.staticfiles.finders.AppDirectoriesFinder' to STATICFILES_FINDERS.",
            id="taskevents.W009",
        )


@_check(deploy=True)
def check_asgi(**_: Any) -> Messages:
    if path := getattr(settings, "ASGI_APPLICATION", None):
        module = path.rpartition(".")[0]
        import_module(module)
        if not TaskEventsMiddleware.instances:  # Other middleware may be around ours, and hide it.
            yield Warning(
                f"{path} is not wrapped, so viewers poll although the site runs on ASGI.",
                f"End {module} with: application = taskevents.asgi.with_taskevents(application)",
                id="taskevents.W010",
            )


@_check(deploy=True)
def check_worker(**_: Any) -> Messages:
    if options().BACKEND == "django" and _has_jobs():
        backend = getattr(settings, "TASKS", {}).get("default", {}).get("BACKEND", "ImmediateBackend")
        if (name := backend.rpartition(".")[2]) in ("ImmediateBackend", "DummyBackend"):
            yield Warning(
                f"Jobs go to the {name} of django.tasks, which has no worker: "
                "they run inside the request, or not at all.",
                "Set TASKS = {'default': {'BACKEND': 'django_tasks_db.DatabaseBackend'}}, "
                "or TASKEVENTS['BACKEND'] to 'celery' or 'rq'.",
                id="taskevents.W011",
            )
