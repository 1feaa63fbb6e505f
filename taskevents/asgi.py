"""The ASGI wrapper. It may be imported before Django is set up, so it loads the rest on first use."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any
from weakref import WeakSet

from django.conf import settings
from django.urls import Resolver404, resolve
from django.utils import translation

Application = Callable[[Any, Any, Any], Awaitable[None]]


def with_taskevents(application: Application) -> Application:
    """Add push to a Django application or a ProtocolTypeRouter. Everything else goes through untouched."""
    return TaskEventsMiddleware(application)


class TaskEventsMiddleware:
    instances: WeakSet[TaskEventsMiddleware] = WeakSet()  # For the system check.

    def __init__(self, application: Application) -> None:
        self.application = application
        self.instances.add(self)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket" and _is_our_socket(scope):
            await import_module("taskevents.live.consumer").TaskConsumer()(scope, receive, send)
        elif scope["type"] == "http" and scope["path"].endswith("/stream/"):
            await self._offer_stream(scope, receive, send)
        else:
            await self.application(scope, receive, send)

    async def _offer_stream(self, scope: Any, receive: Any, send: Any) -> None:
        """If our view hands its response over, keep it open once Django's thread has let go of it."""
        stream = import_module("taskevents.live.stream")
        handovers: list[Any] = []
        taken = gone = False

        async def watch_receive() -> Any:
            nonlocal gone
            message = await receive()
            gone = gone or message["type"] == "http.disconnect"
            return message

        async def keep_open(message: Any) -> None:
            nonlocal taken
            if message["type"] == "http.response.start" and handovers and message["status"] == 200:
                # Middleware may have answered in the view's place.
                taken = any(value.startswith(b"text/event-stream") for _, value in message["headers"])
            await send(
                {**message, "more_body": True} if taken and message["type"].endswith("body") else message
            )

        await self.application({**scope, stream.SCOPE_KEY: handovers}, watch_receive, keep_open)
        if taken and not gone:
            await stream.carry_on(handovers[0], receive, send)


def _is_our_socket(scope: Any) -> bool:
    if not scope["path"].endswith("/ws/"):
        return False
    prefix = settings.FORCE_SCRIPT_NAME or scope.get("root_path") or ""
    path = scope["path"].removeprefix(prefix.rstrip("/"))
    try:
        with translation.override(translation.get_language_from_path(path) or settings.LANGUAGE_CODE):
            match = resolve(path)
    except Resolver404:
        return False
    return match.url_name == "socket" and "taskevents" in match.app_names
