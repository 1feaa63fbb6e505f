"""Making tasks, and reading the admin's pages."""

import contextlib

from bs4 import BeautifulSoup

import taskevents
from taskevents import testing
from taskevents.models import Event, Task
from tests.admin import jobs

LIST = "/admin/taskevents/task/"


def finished(name="import", events=0, *, failure=None, **options):
    """A task whose facts are events 3 to `events` + 2."""
    task = taskevents.create(name, **options)
    with contextlib.suppress(taskevents.Failure), taskevents.claim(task.id) as run:
        for number in range(events):
            run.emit("line", {"n": number})
        if failure:
            raise taskevents.Failure(failure)
    return Task.objects.get(pk=task.pk)


def story(owner):
    task = jobs.everything.using(owner=owner).enqueue()
    testing.run_jobs(raise_errors=False)
    taskevents.answer(task, "send", True, by=owner)
    testing.run_jobs()
    return Task.objects.get(pk=task.pk)


def lose(task, *seqs):
    Event.objects.filter(task=task.pk, seq__in=seqs).delete()


def timeline(task, query=""):
    return f"{LIST}{task.pk}/change/{query}"


def parsed(response):
    assert response.status_code == 200
    return BeautifulSoup(response.content.decode(), "html.parser")


def texts(page, selector):
    return [" ".join(element.get_text(" ").split()) for element in page.select(selector)]


def seqs(page):
    """Every number that the rows stand for, folded or not."""
    ranges = [[int(end) for end in text.split("\N{EN DASH}")] for text in texts(page, ".te-seq")]
    return [seq for ends in ranges for seq in range(ends[0], ends[-1] + 1)]


def listed(page):
    return [cell["id"].removeprefix("te-status-") for cell in page.select("#result_list .te-status")]


def ids(*tasks):
    return [str(task.pk) for task in tasks]


def link(page, text):
    return next((a["href"].partition("#")[0] for a in page.select("a") if a.get_text().strip() == text), None)
