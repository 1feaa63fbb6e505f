from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.contrib.admin.exceptions import NotRegistered
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from taskevents.admin import cells, pages, words
from taskevents.models import ACTIVE, Task, subject_columns

if TYPE_CHECKING:
    _Base = pages.ModelAdmin
else:
    _Base = object


class TasksMixin(_Base):
    """For a ModelAdmin: shows the tasks whose `subject` is the object, below its form."""

    tasks_shown = 10

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        response: Any = super().render_change_form(request, context, *args, **kwargs)
        site, subject = self.admin_site, context.get("original")
        try:
            task_admin = site.get_model_admin(Task)
        except NotRegistered:
            raise ImproperlyConfigured(
                "TasksMixin needs `register(Task, TaskAdmin)` on the same site."
            ) from None
        if subject is None or not task_admin.has_view_permission(request):
            return response
        columns = subject_columns(subject)
        about = task_admin.get_queryset(request).filter(**columns).order_by("-created_at")
        # A child inherits its parent's subject, and is on the parent's timeline.
        tops = about.exclude(**{f"parent__{column}": value for column, value in columns.items()})
        tasks = cells.settled(tops[: self.tasks_shown])
        response.context_data["taskevents"] = {
            "form_template": response.resolve_template(response.template_name),
            "rows": [
                (row, words.moment(row.task.created_at.timestamp())) for row in cells.of(tasks).values()
            ],
            "all": pages.url(site, "changelist", **columns),
            "live": pages.live(
                pages.url(site, "cells", id=[task.id for task in tasks if task.status in ACTIVE])
            ),
        }
        response.template_name = "taskevents/admin/subject.html"
        return response
