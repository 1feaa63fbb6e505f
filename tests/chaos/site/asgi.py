from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path

from taskevents.asgi import with_taskevents
from tests.chaos.site.plain_consumer import PlainConsumer

sockets = URLRouter([path("channels/<task>/", PlainConsumer.as_asgi())])
application = with_taskevents(ProtocolTypeRouter({"http": get_asgi_application(), "websocket": sockets}))
