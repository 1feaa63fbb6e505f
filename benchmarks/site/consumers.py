"""The peers' WebSocket applications."""

from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings


class TextbookConsumer(AsyncWebsocketConsumer):
    async def websocket_connect(self, message: dict[str, Any]) -> None:
        self.groups = [self.scope["path"].strip("/")]
        await super().websocket_connect(message)
        await self.send("joined")

    async def entry(self, message: dict[str, Any]) -> None:
        await self.send(message["text"])


def socketio_application() -> Any:
    import socketio

    manager = socketio.AsyncRedisManager(settings.REDIS_URL, redis_options={"socket_timeout": None})
    server = socketio.AsyncServer(async_mode="asgi", client_manager=manager)

    async def connect(sid: str, environ: dict[str, Any], auth: dict[str, str]) -> None:
        await server.enter_room(sid, auth["room"])

    server.on("connect", connect)
    return socketio.ASGIApp(server)
