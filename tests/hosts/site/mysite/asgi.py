"""The test adds the README's wrapper."""

from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.urls import path


class Echo(AsyncWebsocketConsumer):
    async def receive(self, text_data):
        await self.channel_layer.send(self.channel_name, {"type": "echo", "text": text_data})

    async def echo(self, message):
        await self.send(message["text"])


application = get_asgi_application()
if getattr(settings, "HAS_CONSUMERS", False):
    sockets = URLRouter([path("chat/ws/", Echo.as_asgi())])
    application = ProtocolTypeRouter({"http": application, "websocket": sockets})
