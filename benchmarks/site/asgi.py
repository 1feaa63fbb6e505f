"""A web process serves one system, so that its CPU and memory are that system's."""

from django.conf import settings
from django.core.asgi import get_asgi_application

from benchmarks.site.consumers import TextbookConsumer, socketio_application
from taskevents.asgi import with_taskevents

django_application = get_asgi_application()
application = {
    "taskevents": lambda: with_taskevents(django_application),
    "django-eventstream": lambda: django_application,
    "textbook": TextbookConsumer.as_asgi,
    "python-socketio": socketio_application,
}[settings.SERVING]()
