from datetime import timedelta

from django.http import Http404
from django.shortcuts import redirect, render
from django.utils import timezone

import taskevents
from office.jobs import send_invoices


def home(request):
    return render(request, "page.html")


def start(request):
    member = request.user
    deadline = timezone.now() + timedelta(hours=1)  # Naive under USE_TZ=False.
    options = {"owner": member, "subject": member, "scope": member.organisation, "deadline": deadline}
    match request.POST["kind"]:
        case "job":
            task = send_invoices.using(**options).enqueue(member.pk)
        case "late":
            task = taskevents.create("late", **options | {"deadline": timezone.now() + timedelta(seconds=1)})
        case "idle":
            task = taskevents.create("idle", **options)
        case _:
            taskevents.create("rolled back", **options)
            raise Http404
    return redirect("watch", task.id)


def watch(request, task):
    tokens = {"token": taskevents.token(task), "worker_token": taskevents.worker_token(task)}
    return render(request, "page.html", {"task": task, **tokens})
