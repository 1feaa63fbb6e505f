import json
import os
from urllib.parse import urlsplit

from tests.site.settings import *  # noqa: F403

CHAOS = json.loads(os.environ["CHAOS"])

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "taskevents",
    "tests.site",
]
IMPORTS = ["tests.site.celery", "tests.chaos.site.hooks", "tests.chaos.site.jobs"]
ROOT_URLCONF = "tests.chaos.site.urls"
TASKS = {}
TASKEVENTS = {"BACKEND": "celery", "HEARTBEAT": 1, "TICKET_AGE": 20, "RESEND_AFTER": 2, "CANCEL_GRACE": 3}

CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_PROC_ALIVE_TIMEOUT = 60
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None

if CHAOS["peers"]:
    INSTALLED_APPS += ["django_eventstream"]
    EVENTSTREAM_STORAGE_CLASS = "django_eventstream.storage.DjangoModelStorage"
    EVENTSTREAM_REDIS = {"host": "127.0.0.1", "port": urlsplit(os.environ["REDIS_URL"]).port}
