"""The settings that environment variables choose, apart from the servers' addresses."""

import json
import os

_redis_url = os.environ.get("REDIS_URL")
_on_redis = {"CONFIG": {"hosts": [_redis_url]}}

CHANNEL_LAYERS = {
    "core": {"default": {"BACKEND": "channels_redis.core.RedisChannelLayer", **_on_redis}},
    "pubsub": {"default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", **_on_redis}},
    "memory": {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}},
    "none": {},
}[os.environ.get("LAYER", "core" if _redis_url else "none")]

TASKEVENTS = json.loads(os.environ.get("TASKEVENTS", "{}"))

ROOT_URLCONF = os.environ.get("URLCONF", "tests.site.urls")

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [path for path in os.environ.get("TEMPLATE_DIRS", "").split(os.pathsep) if path],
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

globals().update(json.loads(os.environ.get("SETTINGS", "{}")))
