"""The admin's pages on a small database and on a large one, and the speed of upkeep."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from io import StringIO

from django.core.management import call_command

import taskevents
from benchmarks import seeding
from benchmarks.client import Session, log_in
from benchmarks.measuring import milliseconds, seconds, verify
from benchmarks.results import Figure, Row
from benchmarks.scenarios.sizes import Site, both_sites
from benchmarks.stage import scaled, web
from taskevents.models import Event, Task

ADMIN = "/admin/taskevents/task/"
FLAT_PAGE = 3
EVENTS, TASKS = scaled(200_000, 5000), scaled(20_000, 1000)

# Each address, with a text that shows that the page is the right one.
PAGES = {
    "The dashboard": ("dashboard/", "Throughput"),
    "The task list": ("", "1 to 50 of"),
    "The list of failed tasks": ("?status=failed", "The file is empty."),
    "The list of one name": ("?name=job-3", "1 to 50 of"),
    "The list of tasks with gaps": ("?attention=gaps", "No tasks."),
    "A search by id": ("?q={task}", "1 to 1 of 1"),
    "A search by owner": ("?q=owner", "1 to 50 of"),
    "The last page of a timeline": ("{task}/change/", 'id="e{head}"'),
    "The first page of a timeline": ("{task}/change/?after=0", 'id="e1"'),
    "The middle of a timeline, with its state": ("{task}/change/?seq={middle}", 'id="state"'),
    "A timeline's log lines": ("{task}/change/?kind=log", "task.log"),
    "A timeline's errors": ("{task}/change/?errors_only=on", "No event here matches."),
    "The dashboard for 24 hours": ("dashboard/?period=day", "Throughput"),
    "A search of a timeline's latest events": ("{task}/change/?q=absent", "No event here matches."),
}
# These read the whole log, so they have no target.
SCANS = {
    "A search of a whole timeline": ("{task}/change/?q=absent&everywhere=1", "No event here matches."),
    "A long timeline's background check for gaps": ("{task}/gaps/", "[]"),
}


def loading(path: str, expected: str) -> Callable[[Site], float]:
    def load(site: Site) -> float:
        places = {"task": site.task.stream, "head": site.head, "middle": site.head // 2}
        wanted = expected.format(**places).encode()
        address = ADMIN + path.format(**places)
        return milliseconds(lambda: verify([wanted in site.session.fetch(address)], [True], address))

    return load


def pages() -> Iterator[Row]:
    with both_sites("operator") as compare:
        for work, (path, expected) in PAGES.items():
            yield compare(work, loading(path, expected), FLAT_PAGE, 10)
        for work, (path, expected) in SCANS.items():
            yield replace(compare(work, loading(path, expected), FLAT_PAGE, 3), times_cost=None)


def command(*arguments: str) -> Callable[[], object]:
    return lambda: call_command("taskevents", *arguments, stdout=StringIO())


def upkeep() -> Iterator[Row]:
    task = seeding.long_task(EVENTS)
    taskevents.cancel(task)
    head = taskevents.snapshot(task).seq

    def rate(work: str, count: int, unit: str, took: float) -> Row:
        return Row(work, Figure([count / took], f"{unit}/s"))

    with web() as server:
        session = Session(server.port, log_in("operator"))
        session.fetch(ADMIN)
        session.waited = 0
        verify([session.fetch(f"{ADMIN}{task.id}/export/").count(b"\n")], [head + 1], "The export's lines")
    yield rate(f"Exporting a task of {EVENTS:,} events", head, "events", session.waited)
    yield rate("Auditing it", head, "events", seconds(command("audit", str(task.id))))
    took = seconds(command("prune", "--older-than", "0s"))
    verify([Event.objects.filter(task=task).count()], [0], "The events left")
    yield rate("Pruning it", head, "events", took)

    seeding.many_tasks(TASKS)
    seeding.analyze()
    ended = Task.objects.filter(ended_at__isnull=False)
    count, took = ended.count(), seconds(command("prune", "--older-than", "0s", "--tasks"))
    verify([ended.count()], [0], "The ended tasks left")
    yield rate(f"Deleting {TASKS:,} pruned tasks", count, "tasks", took)
