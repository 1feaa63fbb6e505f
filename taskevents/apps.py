from contextlib import suppress
from importlib import import_module

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_lazy as _

from taskevents.conf import options


class TaskEventsConfig(AppConfig):
    name = "taskevents"
    verbose_name = _("Task events")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing these connects their receivers and checks.
        for module in (
            "checks",
            "log.deletion",
            "log.announce",
            "log.children",
            "jobs.dispatch",
            "worker.owners",
        ):
            import_module(f"taskevents.{module}")
        with suppress(ImproperlyConfigured):  # A system check reports it.
            if options().BACKEND == "celery":
                import_module("taskevents.jobs.dispatch").adapter()  # A worker must know our task by name.
