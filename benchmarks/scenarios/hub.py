"""Whether a web process pays for tasks that are quiet, or that other processes serve."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack
from functools import partial

import taskevents
from benchmarks import seeding, writers
from benchmarks.audience import OURS, Audience, Round, gathered
from benchmarks.measuring import ROUNDS, WrongResult, in_turn
from benchmarks.results import Figure, Row
from benchmarks.scenarios import FLAT, sizes
from benchmarks.scenarios.fanout import cpu_each
from benchmarks.stage import scaled, web, worker
from benchmarks.viewers import Address


def queued_tasks(count: int) -> list[Address]:
    tasks = [taskevents.create("quiet", owner=writers.owner()) for _ in range(count)]
    return [Address(str(task.id), token=taskevents.token(task)) for task in tasks]


async def complete_rounds(audience: Audience, rate: int, count: int = 3) -> list[Round]:
    await audience.play(len(audience.addresses), rate)
    rounds = [await audience.play(rate, rate) for _ in range(min(count, ROUNDS))]
    if not all(played.complete for played in rounds):
        raise WrongResult("Some events never came")
    return rounds


async def watched() -> AsyncIterator[Row]:
    few, many = 10, scaled(5000, 200)

    def row(work: str, figures: dict[str, Figure]) -> Row:
        work = f"{work}, with {many:,} tasks watched"
        return Row(work, figures["many"], f"with {few}", figures["few"], times_cost=FLAT)

    with worker() as producer, web() as calm, web() as crowded:
        quiet = await asyncio.wrap_future(producer.submit(queued_tasks, many))
        await asyncio.wrap_future(producer.submit(seeding.long_task, sizes.SMALL))
        bystanders = Audience(OURS, [calm, crowded], [])
        await bystanders.join(quiet[:few], server=0)
        await bystanders.join(quiet, server=1)
        deliveries, sites = {}, {}
        for name, server in (("few", calm), ("many", crowded)):
            sites[name] = await asyncio.to_thread(sizes.site_on, server, producer, "owner")
            async with gathered(OURS, [server], [producer]) as audience:
                await audience.join(audience.addresses)
                deliveries[name] = cpu_each(await complete_rounds(audience, 100))
        rows = [row("CPU a delivery at 100 events/s", deliveries)]
        for work, sample in sizes.READS.items():
            contenders = {name: partial(sample, site) for name, site in sites.items()}
            rows.append(row(work, await asyncio.to_thread(in_turn, contenders, "ms", 25)))
        if problems := {viewer.problem for viewer in bystanders.viewers} - {""}:
            raise WrongResult(f"The quiet tasks were no longer watched: {problems}")
    for each in rows:
        yield each


async def processes() -> AsyncIterator[Row]:
    rate = 200
    with ExitStack() as stack:
        workers = [stack.enter_context(worker()) for _ in range(4)]
        sites = [stack.enter_context(web()) for _ in range(2)]
        quiet = await asyncio.wrap_future(workers[0].submit(queued_tasks, 50))
        await Audience(OURS, sites, []).join(quiet, server=1)
        async with gathered(OURS, sites, workers, 25) as audience:
            await audience.join(audience.addresses)
            on_one = await complete_rounds(audience, rate)
        async with gathered(OURS, sites, workers, 25) as audience:
            await audience.join(audience.addresses[::2], server=0)
            await audience.join(audience.addresses[1::2], server=1)
            on_both = await complete_rounds(audience, rate)
    serving, bystander = (Figure([r.cpu[site] / r.delivered * 1e6 for r in on_one], "µs") for site in (0, 1))
    work = f"4 workers, 100 tasks, {rate} events/s"
    yield Row(
        f"{work}: CPU a delivery over 2 web processes", cpu_each(on_both), "on one", serving, times_cost=FLAT
    )
    work += ": CPU an event in a web process that watches other tasks"
    yield Row(work, bystander, "in the one that serves them", serving, times_cost=0.1)
