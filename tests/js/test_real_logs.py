"""The client's state equals the server's, however real logs are dropped, repeated and shuffled."""

import json
import random
from contextlib import ExitStack, suppress

import pytest

import taskevents
from tests.support.processes import run
from tests.support.programs import find_program

SEEDS = 150
WORDS = ["plain ", "line\r\n", "\x00", "\ud800", "🙂", "<b>", '"\\', "é"]
STREAMS = ["output", "__proto__", "constructor"]


class Crash(Exception):
    pass


def work(handle, rng, note):
    with ExitStack() as steps:
        actions = [
            lambda: handle.progress(rng.randrange(10), rng.choice([10, None]), rng.choice(WORDS)),
            lambda: handle.write(rng.choice(WORDS), stream=rng.choice(STREAMS)),
            lambda: handle.write(rng.choice(WORDS), stream=rng.choice(STREAMS)),
            lambda: handle.log(rng.choice(WORDS)),
            lambda: handle.metric(loss=rng.choice([0.5, float("nan"), 2**60])),
            lambda: handle.update(**{rng.choice(STREAMS): rng.choice([None, {"rows": [1]}])}),
            lambda: handle.emit("row_saved", {"n": 1}),
            lambda: handle.checkpoint(row=1),
            lambda: steps.enter_context(handle.step("part")),
            steps.close,
        ]
        for _ in range(20):
            rng.choice(actions)()
            handle.flush()
            note()


def history(seed):
    """Two attempts, the first of which crashes, and each of the three endings in turn."""
    rng, task, snapshots = random.Random(seed), taskevents.create("import", max_attempts=2), []

    def note():
        snapshots.append(taskevents.snapshot(task.id).as_dict())

    note()
    with suppress(Crash), taskevents.claim(task.id) as handle:
        work(handle, rng, note)
        raise Crash
    note()
    with suppress(Crash), taskevents.claim(task.id) as handle:
        work(handle, rng, note)
        if seed % 3 == 0:
            raise Crash
        if seed % 3 == 1:
            taskevents.cancel(task.id)
            handle.update(never="written")
        handle.complete({"rows": seed})
    note()
    return {"events": [event.as_dict() for event in taskevents.replay(task.id)], "snapshots": snapshots}


@pytest.mark.slow
def test_the_client_converges_on_real_logs(transactional_db, tmp_path):
    histories = [history(seed) for seed in range(6)]
    assert {each["snapshots"][-1]["state"]["status"] for each in histories} == {
        "completed",
        "failed",
        "cancelled",
    }
    assert "task.withdrawn" in {event["type"] for each in histories for event in each["events"]}
    (path := tmp_path / "logs.json").write_text(json.dumps(histories))

    totals = json.loads(run(find_program("node", package="nodejs"), "tests/js/converge.js", path, SEEDS))

    assert totals.pop("runs") == 2 * SEEDS
    assert min(totals.values()) > 50, f"The network was too kind to prove anything: {totals}"
