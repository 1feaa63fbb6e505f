"""Short runs on the real cluster. `make chaos` runs the long ones."""

from dataclasses import replace

import psutil
import pytest

from tests.chaos.runner import run
from tests.chaos.scenarios import DEFENCES, EVERYTHING, PEERS, SHIPPED
from tests.support.processes import is_alive

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def children():
    return set(filter(is_alive, psutil.Process().children()))


def test_a_minute_of_every_fault_shows_no_anomaly():
    before = children()
    result = run(EVERYTHING, seed=1)
    assert not result.anomalies, result.describe()
    assert len(result.faults) > len(EVERYTHING.faults) / 2
    assert result.figures["tasks completed"]
    assert all(result.figures[name] for name in ("`once` results", "`on_end` calls", "signals"))
    assert set(+result.delivered) == {*SHIPPED, "sse"}
    assert children() <= before


@pytest.mark.parametrize("defence", ["fence", "buffer", "map-pairing"])  # `ARGS=defences` has them all.
def test_a_removed_defence_gives_its_anomaly(defence):
    scenario, kind = DEFENCES[defence]
    # The anomaly needs a race to be lost, so a busy machine gets longer runs.
    scenarios = (
        replace(scenario, without=defence, seconds=n * scenario.seconds, settle_timeout=3 * n)
        for n in (1, 2, 6)
    )
    assert any(run(each, seed, keep_evidence=False).counts[kind] for seed, each in enumerate(scenarios, 1))


def test_lost_frames_are_recovered_by_our_client_and_not_by_the_peers():
    lossy = replace(
        PEERS["Connection and server faults"], faults={"drop_frames": 6}, seconds=6, peer_timeout=0
    )
    for seed in (1, 2, 3):
        result = run(replace(lossy, seconds=seed**2 * lossy.seconds), seed, keep_evidence=False)
        assert not [kind for kind in SHIPPED if result.counts_for(kind)], result.describe()
        if all(result.counts_for(peer)["skipped events"] for peer in ("channels", "eventstream")):
            return
    pytest.fail(f"The peers skipped nothing: {result}")
