"""The test site with a strict CSP, and a second AdminSite that shows each row's tasks."""

from django.contrib import admin
from django.urls import path

from taskevents.access import Policy
from taskevents.admin import TaskAdmin, TasksMixin
from taskevents.models import Task
from tests.browser.site import STRICT_CSP
from tests.site.models import Row
from tests.site.urls import urlpatterns as site_patterns


def strict_csp(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = STRICT_CSP
        return response

    return middleware


class OneTenant(Policy):
    def visible(self, user, tasks):
        return tasks.filter(scope="ours")

    def may_cancel(self, user, task):
        return task.name != "protected"


class RowAdmin(TasksMixin, admin.ModelAdmin):
    pass


office = admin.AdminSite("office")
office.register(Task, TaskAdmin)
office.register(Row, RowAdmin)

urlpatterns = [path("office/", office.urls), *site_patterns]
