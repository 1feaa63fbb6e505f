from django.conf import settings
from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.urls import include, path

from benchmarks.site import views

urlpatterns = [
    path("tasks/", include("taskevents.urls")),
    path("admin/", admin.site.urls),
    path("drf/<uuid:task_id>/", views.EventList.as_view()),
    path("watch/<uuid:task_id>/", views.watch),
    path("static/<path:path>", serve, {"insecure": True}),
]
if settings.PEERS:
    urlpatterns.append(path("eventstream/", include("django_eventstream.urls")))
