import os

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application

from taskevents.asgi import with_taskevents

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")
application = with_taskevents(ASGIStaticFilesHandler(get_asgi_application()))
