"""The operator's pages. For another site: `my_site.register(Task, TaskAdmin)`."""

from django.contrib import admin

from taskevents.admin.mixin import TasksMixin
from taskevents.admin.tasks import TaskAdmin
from taskevents.models import Task

__all__ = ["TaskAdmin", "TasksMixin"]

admin.site.register(Task, TaskAdmin)
