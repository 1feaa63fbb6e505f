"""An agent that streams text, runs tools in parallel, and waits for approval without holding a worker."""

import asyncio
from collections.abc import AsyncIterator

from django.conf import settings

import taskevents

STOCK = {"North": 12, "South": 3, "Harbour": 7}
WANTED = 60
APPROVERS = "taskevents.change_task"  # Whoever has this permission. The default is the task's owner.


async def scripted_model(script: str) -> AsyncIterator[str]:
    """A stand-in for a language model: it says its script, word by word."""
    for word in script.split(" "):
        await asyncio.sleep(settings.DEMO_PAUSE / 3)
        yield word + " "


async def say(run: taskevents.Run, script: str) -> None:
    async for token in scripted_model(script):
        run.write(token, stream="answer")


async def count_stock(run: taskevents.Run, warehouse: str) -> int:
    with run.step(f"Count stock in {warehouse}"):
        await asyncio.sleep(settings.DEMO_PAUSE * STOCK[warehouse])
        return STOCK[warehouse]


async def research(run: taskevents.Run) -> int:
    await say(run, "I will count the brass hinges in all three warehouses at once.")
    counts = await asyncio.gather(*(count_stock(run, warehouse) for warehouse in STOCK))
    await say(run, f"There are {sum(counts)}, and we want {WANTED}. An order needs your approval.")
    return WANTED - sum(counts)


@taskevents.job(max_attempts=5, lease=3, backoff=(0.5, 1))
async def restock(run: taskevents.Run) -> dict[str, int]:
    # After the answer this function runs again from the top, and `aonce` skips the research.
    missing = await run.aonce("research", research, run)
    reply = await run.aask("order", {"question": f"Order {missing} hinges?"}, to=APPROVERS)
    approved = reply.value is True
    await say(run, "Thank you. The order is placed." if approved else "Understood. I ordered nothing.")
    return {"ordered": missing if approved else 0}
