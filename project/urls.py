from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from project import views

urlpatterns = [
    path("", views.index, name="index"),
    path("imports/", views.start_import, name="start-import"),
    path("imports/<int:upload_id>/", views.records, name="records"),
    path("examples/<slug:name>/", views.start_example, name="start-example"),
    path("pictures/<uuid:task_id>.png", views.picture, name="picture"),
    path("kill-workers/", views.kill_workers, name="kill-workers"),
    path("favicon.ico", RedirectView.as_view(url="/static/demo/icon.svg")),
    path("admin/", admin.site.urls),
    path("tasks/", include("taskevents.urls")),
]
