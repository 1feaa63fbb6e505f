import os
from urllib.parse import urlsplit

import dj_database_url
import pymysql

SECRET_KEY = "benchmarks-only"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "benchmarks.site.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
REDIS_URL = os.environ["REDIS_URL"]
PEERS = bool(os.environ.get("BENCH_PEERS"))  # If not, none of their packages is imported.
SERVING = os.environ.get("BENCH_SERVING")  # The system that this web process serves; unset in workers.

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    *(["django_celery_results", "django_eventstream"] if PEERS else []),
    "rest_framework",
    "taskevents",
    "benchmarks.site",
]
# The peers' viewers are anonymous, so they are spared the middleware.
MIDDLEWARE = (
    [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ]
    if SERVING in (None, "taskevents")
    else []
)
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}

database = dj_database_url.config(conn_max_age=0 if SERVING else None)
if SERVING:  # django-eventstream holds a connection for each viewer.
    database["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 2100, "timeout": 120}}
elif "sqlite" in database["ENGINE"]:
    database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"}
elif "mysql" in database["ENGINE"]:
    pymysql.install_as_MySQLdb()
DATABASES = {"default": database}

CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL]},
    }
}
TASKEVENTS = {"BACKEND": "celery"}

EVENTSTREAM_STORAGE_CLASS = "django_eventstream.storage.DjangoModelStorage"
EVENTSTREAM_REDIS = {"host": "127.0.0.1", "port": urlsplit(REDIS_URL).port, "socket_timeout": None}

CELERY_BROKER_URL = REDIS_URL
CELERY_RESULT_BACKEND = "django-db" if PEERS else None
CELERY_TASK_IGNORE_RESULT = True  # Only the peer's task asks for it.
CELERY_DB_REUSE_MAX = 1_000_000
