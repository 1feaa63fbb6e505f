"""The other ways to write and to watch, and the other databases."""

import dataclasses
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from functools import partial

import taskevents
from benchmarks import writers
from benchmarks.audience import OURS
from benchmarks.measuring import in_turn, milliseconds, seconds, verify
from benchmarks.results import Row
from benchmarks.scenarios.fanout import broadcast, cpu_each
from benchmarks.stage import scaled, web, worker
from benchmarks.viewers import TaskStreamViewer
from taskevents import remote
from tests.support.processes import run as run_program
from tests.support.servers import MariaDB, SQLite


async def server_sent_events() -> AsyncIterator[Row]:
    over_sse = dataclasses.replace(OURS, viewer=TaskStreamViewer)
    with worker() as producer:
        for viewers in (10, scaled(500, 50)):
            sse, socket = [
                await broadcast(way, "daphne", producer, viewers, 100, 3) for way in (over_sse, OURS)
            ]
            work = f"SSE, {viewers} viewers, 100 events/s, daphne: CPU a delivery"
            yield Row(work, cpu_each(sse), "our WebSocket", cpu_each(socket))


def remote_worker() -> Iterator[Row]:
    def remote_claim(task: object) -> object:
        return remote.claim(f"{site.url}/tasks/{task}/", taskevents.worker_token(task))

    def lifetime(claim: Callable[..., object]) -> None:
        writer = writers.Emit(claim)
        writer.close()
        verify([taskevents.snapshot(writer.task.id).state["status"]], ["completed"], "The status")

    with web() as site:
        claims = {"remote": remote_claim, "local": taskevents.claim}
        for call, kind, lines in (("emit", writers.Emit, 50), ("log", writers.Log, scaled(10_000, 500))):
            rates = in_turn(
                {
                    way: partial(writers.commit_rate, partial(kind, claim), lines)
                    for way, claim in claims.items()
                },
                "/s",
                3,
            )
            yield Row(f"Remote `run.{call}`, until committed", rates["remote"], "local", rates["local"])
        times = in_turn(
            {way: partial(milliseconds, partial(lifetime, c)) for way, c in claims.items()}, "ms", 15
        )
    yield Row("A task that a remote worker claims and completes", times["remote"], "local", times["local"])


def replay_rate(lines: int) -> float:
    writer = writers.Log()
    for number in range(1, lines + 1):
        writer.write(number)
    writer.close()
    return lines / seconds(lambda: verify(writer.stored(), range(1, lines + 1), "The replay"))


def sample_in(process: Executor, sample: Callable[[], float]) -> float:
    return process.submit(sample).result()


def databases() -> Iterator[Row]:
    count = scaled(300, 50)
    samples = {
        "`run.emit`, one commit each": partial(writers.commit_rate, writers.Emit, count),
        "`run.log`, until committed": partial(writers.commit_rate, writers.Log, count * 20),
        "`replay`": partial(replay_rate, count * 20),
    }
    with SQLite() as sqlite, MariaDB() as mariadb:
        for name, url in (("SQLite", sqlite.url), ("MariaDB", mariadb.create_database("bench"))):
            run_program(sys.executable, "-m", "benchmarks.site.prepare", env={"DATABASE_URL": url})
            with worker(DATABASE_URL=url) as process:
                for work, sample in samples.items():
                    rates = in_turn({name: partial(sample_in, process, sample), "here": sample}, "/s", 3)
                    yield Row(f"{name}: {work}", rates[name], "PostgreSQL", rates["here"])
