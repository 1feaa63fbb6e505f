from importlib import import_module

from django.apps import AppConfig
from django.conf import settings


class SiteConfig(AppConfig):
    name = "tests.site"
    label = "testsite"

    def ready(self):
        for module in getattr(settings, "IMPORTS", []):
            import_module(module)
