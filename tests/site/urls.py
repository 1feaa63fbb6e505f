from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.http import HttpResponse
from django.urls import include, path

urlpatterns = [
    path("", lambda request: HttpResponse("<!doctype html><title>Test site</title>")),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
    path("admin/", admin.site.urls),
    path("static/<path:path>", serve, {"insecure": True}),
    path("tasks/", include("taskevents.urls")),
]
