from django.apps import apps
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView
from django.urls import include, path
from django.views.static import serve
from office import views

urlpatterns = [
    path("", views.home, name="home"),
    path("login/", LoginView.as_view(), name="login"),
    path("invoices/", views.start, name="start"),
    path("invoices/<uuid:task>/", views.watch, name="watch"),
    path("static/<path:path>", login_not_required(serve), {"document_root": settings.STATIC_ROOT}),
    path("work/items/", include("taskevents.urls")),
]

if apps.is_installed("django.contrib.admin"):
    site = admin.site
    if "django.contrib.admin.apps.SimpleAdminConfig" in settings.INSTALLED_APPS:
        from taskevents.admin import TaskAdmin
        from taskevents.models import Task

        site = admin.AdminSite("backoffice")
        site.register(Task, TaskAdmin)
    urlpatterns += [path("staff/", site.urls)]
