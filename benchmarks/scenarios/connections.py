"""Many viewers that wait, and many that come back at once."""

import asyncio
import dataclasses
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor
from itertools import cycle, islice
from math import inf
from typing import Any, NamedTuple, cast

import psutil
import psycopg
from django.conf import settings

from benchmarks.audience import EVENTSTREAM, OURS, Audience, System, connect, gathered
from benchmarks.client import log_in
from benchmarks.measuring import WrongResult, cpu_seconds
from benchmarks.results import Figure, Row
from benchmarks.stage import SERVERS, scaled, web, worker
from benchmarks.viewers import Address, TaskViewer
from benchmarks.writers import owner
from taskevents import tokens
from taskevents.conf import options

HEARTBEAT_SECONDS = 15
RENEWAL_POINT = 0.7  # client.js renews between 60% and 80% of a ticket's life.
BEHIND = 50


class Footprint(NamedTuple):
    kilobytes: float
    threads: int
    connections: int


def footprint(site: Any) -> Footprint:
    process = psutil.Process(site.process.pid)
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        backends = connection.execute("SELECT pid FROM pg_stat_activity WHERE application_name = 'web'")
        return Footprint(process.memory_info().rss / 1000, process.num_threads(), backends.rowcount)


async def fetch_ticket(port: int, session: str) -> dict[str, Any]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        f"POST /tasks/ticket/ HTTP/1.0\r\nHost: 127.0.0.1\r\nCookie: sessionid={session}\r\n\r\n".encode()
    )
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    if head[9:12] != b"200":
        raise WrongResult(f"No ticket: {head!r} {body!r}")
    return cast(dict[str, Any], json.loads(body[body.index(b"{") : body.rindex(b"}") + 1]))


async def settle_in(audience: Audience, addresses: list[Address], viewers: int) -> dict[str, Figure]:
    """Viewers join in five batches, each a sample of the memory that a viewer takes."""
    await audience.join(addresses[:1])
    arriving, batch = islice(cycle(addresses), 1, viewers), viewers // 5
    after, samples = footprint(audience.servers[0]), []
    for _ in range(5):
        before, present = after, len(audience.viewers)
        await audience.join(islice(arriving, batch))
        after = footprint(audience.servers[0])
        samples.append((after.kilobytes - before.kilobytes) / (len(audience.viewers) - present))
    return {
        "memory each": Figure(samples, "KB"),
        "threads in all": Figure([after.threads], ""),
        "database connections": Figure([after.connections], ""),
    }


async def idle_cpu(audience: Audience, session: str, lifetime: float) -> Figure:
    """One heartbeat period, while the viewers renew their tickets at the browser client's pace."""
    site, period = audience.servers[0], scaled(HEARTBEAT_SECONDS, 3)
    rate = len(audience.viewers) / (lifetime * RENEWAL_POINT)
    renewing = audience.viewers[: int(rate * period)]
    start, cpu_before, in_flight = time.monotonic(), cpu_seconds(site.process.pid), asyncio.Semaphore(20)

    async def renew(index: int, viewer: TaskViewer) -> None:
        await asyncio.sleep(index / rate)
        async with in_flight:
            viewer.tell("auth", ticket=(await fetch_ticket(site.port, session))["ticket"])

    await asyncio.gather(
        asyncio.sleep(period), *(renew(i, cast(TaskViewer, v)) for i, v in enumerate(renewing))
    )
    # Divided by the period, not the time taken: a server that can't keep up shows more than a core.
    share = (cpu_seconds(site.process.pid) - cpu_before) / period
    return Figure(
        [share * 100], "% of a core", f"{len(renewing) / (time.monotonic() - start):.0f} renewals a second"
    )


async def idle() -> AsyncIterator[Row]:
    viewers, tasks, peer_viewers = scaled((10_000, 500, 300), (300, 20, 50))
    session = await asyncio.to_thread(log_in, "owner")
    # Connecting them all can take longer than a ticket lasts.
    lasting = tokens.sign("ticket", str((await asyncio.to_thread(owner)).pk), 3600)
    with worker() as producer:
        theirs = {}
        if settings.PEERS:
            with web(EVENTSTREAM.name) as site:
                async with gathered(EVENTSTREAM, [site], [producer], 10) as audience:
                    theirs = await settle_in(audience, audience.addresses, peer_viewers)
        against = f"{EVENTSTREAM.name} with {peer_viewers} viewers, daphne"
        for server in SERVERS:
            with web(OURS.name, server) as site:
                async with gathered(OURS, [site], [producer], tasks) as audience:
                    addresses = [dataclasses.replace(each, ticket=lasting) for each in audience.addresses]
                    ours = await settle_in(audience, addresses, viewers)
                    if not (await audience.play(tasks, 1000)).complete:
                        raise WrongResult("Some idle viewers were no longer listening")
                    if server == "daphne":
                        cpus = {
                            "CPU, with no renewals, as for task tokens": await idle_cpu(
                                audience, session, inf
                            ),
                            "CPU, with ticket renewals": await idle_cpu(
                                audience, session, options().TICKET_AGE
                            ),
                        }
            work = f"{viewers:,} idle viewers of {tasks} tasks, {server}"
            for what, limit in (("memory each", 30), ("threads in all", 20), ("database connections", 4)):
                yield Row(f"{work}: {what}", ours[what], against, theirs.get(what), at_most=limit)
            if server == "daphne":
                for what, cpu in cpus.items():
                    yield Row(f"{work}: {what}", cpu)


async def storm(
    system: System, producer: Executor, viewers: int, prepare: Callable[[int, Address], Awaitable[Address]]
) -> Figure:
    """Seconds until a crowd that connects at once has all that it missed."""
    samples: list[float] = []
    with web(system.name) as site:
        async with gathered(system, [site], [producer]) as audience:
            await audience.join(audience.addresses)
            await audience.play(BEHIND, 1000)

            async def come_back() -> None:
                viewer = system.viewer(await prepare(site.port, audience.addresses[0]))
                audience.viewers.append(viewer)
                await connect(site.port, viewer)

            stop = time.monotonic() + 6
            while len(samples) < 3 and time.monotonic() < stop:
                audience.leave()
                await quiet(site)
                start = time.monotonic()
                await asyncio.gather(*(come_back() for _ in range(viewers)))
                if not await audience.caught_up(30):
                    raise WrongResult(f"Some viewers of {system.name} never caught up")
                samples.append(max(audience.arrivals(viewer)[-1] for viewer in audience.viewers) - start)
    return Figure(samples, "s")


async def quiet(site: Any) -> None:
    """Waits until the server has dealt with the viewers that left."""
    used = 0.0
    while (now := cpu_seconds(site.process.pid)) - used > 0.02:
        used = now
        await asyncio.sleep(0.2)


async def reconnect() -> AsyncIterator[Row]:
    viewers = scaled(2000, 100)
    session = await asyncio.to_thread(log_in, "owner")

    async def as_it_was(port: int, address: Address) -> Address:
        return address

    async def with_new_ticket(port: int, address: Address) -> Address:
        return dataclasses.replace(address, ticket=(await fetch_ticket(port, session))["ticket"])

    held: dict[int, asyncio.Task[Address]] = {}

    async def with_held_ticket(port: int, address: Address) -> Address:
        if port not in held:
            held[port] = asyncio.create_task(with_new_ticket(port, address))
        return await held[port]

    rights = {
        "a task token": as_it_was,
        "the ticket that they hold": with_held_ticket,
        "a new ticket each": with_new_ticket,
    }
    with worker() as producer:
        theirs = await storm(EVENTSTREAM, producer, viewers, as_it_was) if settings.PEERS else None
        for right, prepare in rights.items():
            work = f"{viewers:,} viewers reconnect at once, {BEHIND} events behind, with {right}"
            yield Row(
                work, await storm(OURS, producer, viewers, prepare), EVENTSTREAM.name, theirs, times_better=3
            )
