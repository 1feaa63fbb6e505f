"""The same work on a small database and on a large one."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import taskevents
from benchmarks import seeding, writers
from benchmarks.audience import connect
from benchmarks.client import Session, log_in
from benchmarks.measuring import in_turn, milliseconds, verify
from benchmarks.results import Row
from benchmarks.scenarios import FLAT
from benchmarks.stage import scaled, web, worker
from benchmarks.viewers import Address, TaskViewer
from taskevents.models import Task

SMALL, LARGE = 1000, scaled(1_000_000, 20_000)


@dataclass(frozen=True)
class Site:
    worker: Executor
    session: Session
    task: Address
    head: int


def long_task_address() -> tuple[Address, int]:
    task = Task.objects.get(name=seeding.LONG_TASK)
    return Address(str(task.id), token=taskevents.token(task)), task.head


def site_on(server: Any, process: Executor, username: str) -> Site:
    session = Session(server.port, process.submit(log_in, username).result())
    return Site(process, session, *process.submit(long_task_address).result())


@contextmanager
def both_sites(username: str) -> Iterator[Callable[[str, Callable[[Site], float], float, int], Row]]:
    """Gives a function that times something on each site in turn."""
    with ExitStack() as stack:
        sites = {}
        for name, size in (("small", SMALL), ("large", LARGE)):
            url = seeding.database_of(size)
            process = stack.enter_context(worker(DATABASE_URL=url))
            server = stack.enter_context(web(DATABASE_URL=url))
            sites[name] = site_on(server, process, username)

        def compare(work: str, sample: Callable[[Site], float], limit: float, rounds: int) -> Row:
            times = in_turn({name: partial(sample, site) for name, site in sites.items()}, "ms", rounds)
            work = f"{work}, with {LARGE:,} events and tasks"
            return Row(work, times["large"], f"with {SMALL:,}", times["small"], times_cost=limit)

        yield compare


def append_in_worker(task_id: str) -> float:
    with seeding.borrowed(Task.objects.get(pk=task_id)) as run:
        head, start = taskevents.snapshot(task_id).seq, time.perf_counter()
        seqs = [run.emit("line", writers.payload(number)).seq for number in range(20)]
        took = time.perf_counter() - start
    verify(seqs, range(head + 1, head + 21), "Appended events")
    return took / 20 * 1000


def append(site: Site) -> float:
    return site.worker.submit(append_in_worker, site.task.stream).result()


def snapshot(site: Site) -> float:
    path = f"/tasks/{site.task.stream}/"
    return milliseconds(lambda: verify([site.session.json(path)["seq"]], [site.head], "The snapshot"))


def poll(site: Site) -> float:
    def request() -> None:
        frames = site.session.json(
            "/tasks/poll/", {"tasks": {site.task.stream: {"after": str(site.head - 1)}}}
        )
        verify([event["seq"] for event in frames["frames"][0]["events"]], [site.head], "The poll")

    return milliseconds(request)


def subscribe(site: Site) -> float:
    async def until_snapshot() -> float:
        viewer, start = TaskViewer(site.task), time.perf_counter()
        await connect(site.session.port, viewer)
        took = time.perf_counter() - start
        viewer.transport.close()
        return took * 1000

    return asyncio.run(until_snapshot())


def replay_page(site: Site) -> float:
    def request() -> None:
        after = site.head // 2
        page = site.session.json(f"/tasks/{site.task.stream}/events/?after={after}&limit=400")
        verify([event["seq"] for event in page["events"]], range(after + 1, after + 401), "The page")

    return milliseconds(request)


def task_list(site: Site) -> float:
    return milliseconds(
        lambda: verify([len(site.session.json("/tasks/?limit=20")["results"])], [20], "The list")
    )


READS = {
    "A snapshot": snapshot,
    "A poll": poll,
    "A subscribe": subscribe,
    "A replay page from the middle": replay_page,
}


def flat() -> Iterator[Row]:
    with both_sites("owner") as compare:
        for work, sample in (READS | {"A page of the task list": task_list, "An append": append}).items():
            yield compare(work, sample, FLAT, 25)
