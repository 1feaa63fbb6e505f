"""Reading over HTTP."""

from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import urlsplit

import taskevents
from benchmarks import seeding, writers
from benchmarks.client import Session, log_in
from benchmarks.measuring import if_peers, in_turn, milliseconds, repeated, verify
from benchmarks.results import Row
from benchmarks.scenarios import FLAT
from benchmarks.site.views import PAGE_SIZE
from benchmarks.stage import scaled, web


def replay() -> Iterator[Row]:
    events = scaled(100_000, 5000)
    task = seeding.long_task(events)

    def ours() -> float:
        seqs: list[int] = []
        waited, after, more = session.waited, "0", True
        while more:
            page = session.json(f"/tasks/{task.id}/events/?after={after}&limit={PAGE_SIZE}")
            seqs += [event["seq"] for event in page["events"]]
            after, more = page["events"][-1]["cursor"], page["more"]
            if more:
                verify([len(page["events"])], [PAGE_SIZE], "The page size")
        verify(seqs, range(1, events + 1), "Our replay")
        return events / (session.waited - waited)

    def drf() -> float:
        seqs: list[int] = []
        waited, url = session.waited, f"/drf/{task.id}/"
        while url:
            page = session.json(f"/drf/{task.id}/?{urlsplit(url).query}")
            seqs += [row["seq"] for row in page["results"]]
            url = page["next"]
        verify(seqs, range(1, events + 1), "DRF's list")
        return events / (session.waited - waited)

    with web() as site:
        session = Session(site.port, log_in("owner"))
        rates = in_turn({"ours": ours} | if_peers(drf=drf), "/s", rounds=3)
    work = f"Replay of {events:,} events over HTTP, in pages of {PAGE_SIZE:,}"
    yield Row(work, rates["ours"], "stock DRF list", rates.get("drf"), times_better=5)


def text_snapshot() -> Iterator[Row]:
    def sampler(pieces: int) -> Callable[[], float]:
        """Each piece is flushed, so it has an event of its own, as the text of a slow model does."""
        task = taskevents.create("answer", owner=writers.owner())
        with taskevents.claim(task.id) as run:
            for _ in range(pieces):
                run.write(piece)
                run.flush()

        def request() -> None:
            text = session.json(f"/tasks/{task.id}/")["state"]["text"]["output"]
            verify([text == piece * pieces], [True], "Whether the snapshot has the whole text")

        return lambda: milliseconds(request) * 1000 / pieces

    piece, many = "token " * 10, scaled(10_000, 500)
    with web() as site:
        session = Session(site.port, log_in("owner"))
        costs = in_turn({"few": sampler(many // 10), "many": sampler(many)}, "µs", 15)
    work = f"A snapshot with {many:,} text events of {len(piece)} characters: time for each"
    yield Row(work, costs["many"], f"with {many // 10:,}", costs["few"], times_cost=FLAT)


def polling() -> Iterator[Row]:
    tasks = [writers.Emit() for _ in range(100)]
    for writer in tasks:
        for number in range(1, 6):
            writer.write(number)
        writer.close()
    heads = {str(writer.task.id): taskevents.snapshot(writer.task.id).seq for writer in tasks}

    def poll(count: int, behind: int) -> None:
        cursors = {task: {"after": str(head - behind)} for task, head in list(heads.items())[:count]}
        frames = session.json("/tasks/poll/", {"tasks": cursors})["frames"]
        seqs = [event["seq"] for frame in frames for event in frame.get("events", ())]
        verify(seqs, [heads[task] - back for task in cursors for back in reversed(range(behind))], "A poll")

    with web() as site:
        session = Session(site.port, log_in("owner"))
        for count, behind in ((1, 0), (100, 0), (1, 5), (100, 5)):
            figure = repeated(partial(milliseconds, partial(poll, count, behind)), "ms", 15)
            yield Row(f"One poll of {count} of 100 tasks, {behind} events behind", figure)
