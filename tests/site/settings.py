"""A small site that environment variables configure, so that every process of a test agrees."""

import importlib.util
import json
import os

import dj_database_url

if not importlib.util.find_spec("MySQLdb"):  # mysqlclient needs a compiler, so only CI installs it.
    import pymysql

    pymysql.install_as_MySQLdb()

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_tasks_db",
    "django_rq",
    "taskevents",
    "tests.site",
]

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]

_database = dj_database_url.config(default="sqlite://:memory:")
if _database["ENGINE"].endswith("sqlite3"):
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
    }
DATABASES = {"default": _database | json.loads(os.environ.get("DATABASE_SETTINGS", "{}"))}

TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": []}}
CELERY_BROKER_URL = os.environ.get("REDIS_URL")
RQ_QUEUES = {name: {"URL": CELERY_BROKER_URL} for name in ("default", "other") if CELERY_BROKER_URL}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}

from tests.site.options import *  # noqa: E402, F403 (last, so that SETTINGS can replace anything)
