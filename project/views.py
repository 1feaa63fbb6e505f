import os
import signal
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

import taskevents
from project import seed
from project.examples.agent import restock
from project.examples.csv_import import import_csv
from project.examples.render import render_picture
from project.examples.training import train
from project.forms import UploadForm
from project.models import Upload
from taskevents.models import Task

SAMPLE = settings.BASE_DIR / "static/demo/sample.csv"
EXAMPLES: dict[str, Any] = {"agent": restock, "render": render_picture, "training": train}


def index(request: HttpRequest, form: UploadForm | None = None) -> HttpResponse:
    tasks = Task.objects.visible_to(_signed_in(request)).order_by("-created_at")
    latest = {name: tasks.filter(name=name).first() for name in ("import", *EXAMPLES)}
    context = {
        "tasks": latest,
        "snapshot": latest["import"] and taskevents.snapshot(latest["import"].pk).as_dict(),
        "gap_task": Task.objects.filter(name=seed.GAP_TASK).first(),
        "form": form,
    }
    return render(request, "demo/index.html", context, status=400 if form else 200)


@require_POST
def start_import(request: HttpRequest) -> HttpResponse:
    if "sample" in request.POST:
        file = ContentFile(SAMPLE.read_bytes(), SAMPLE.name)
    elif (form := UploadForm(request.POST, request.FILES)).is_valid():
        file = form.cleaned_data["file"]
    else:
        return index(request, form)
    upload = Upload(name=str(file.name))
    upload.file.save("upload.csv", file)
    import_csv.using(name="import", owner=_signed_in(request), subject=upload).enqueue(upload.pk)
    return redirect("index")


@require_POST
def start_example(request: HttpRequest, name: str) -> HttpResponse:
    if name not in EXAMPLES:
        raise Http404
    EXAMPLES[name].using(name=name, owner=_signed_in(request)).enqueue()
    return redirect(f"{reverse('index')}#{name}")


def records(request: HttpRequest, upload_id: int) -> HttpResponse:
    upload = get_object_or_404(Upload, pk=upload_id)
    page = Paginator(upload.records.all(), 100).get_page(request.GET.get("page"))
    return render(request, "demo/records.html", {"upload": upload, "page": page})


def picture(request: HttpRequest, task_id: UUID) -> HttpResponse:
    try:
        with default_storage.open(f"{task_id}.png") as file:
            return HttpResponse(file.read(), content_type="image/png")
    except FileNotFoundError:
        raise Http404 from None


@require_POST
def kill_workers(request: HttpRequest) -> HttpResponse:
    """The runner owns the workers, so it does the killing."""
    if os.environ.get("DEMO_RUNNER") != str(os.getppid()):
        reason = "This server was not started by `make demo`, so it knows no worker."
        return HttpResponse(reason, content_type="text/plain", status=409)
    os.kill(os.getppid(), signal.SIGUSR1)
    return HttpResponse(status=204)


def _signed_in(request: HttpRequest) -> Any:
    if not request.user.is_authenticated:
        login(request, User.objects.get(username=seed.VISITOR))
    return request.user
