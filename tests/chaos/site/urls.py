from django.conf import settings
from django.urls import include, path

urlpatterns = [path("tasks/", include("taskevents.urls"))]
if settings.CHAOS["peers"]:
    urlpatterns += [path("eventstream/<channel>/", include("django_eventstream.urls"))]
