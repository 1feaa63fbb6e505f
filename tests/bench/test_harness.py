import json
import sys

import pytest

from benchmarks import table
from benchmarks.measuring import WrongResult, verify
from benchmarks.results import Figure, Outcome, Row
from tests.support.processes import ROOT

IMPORT_EVERY_SCENARIO = """
import django, pkgutil
from benchmarks.scenarios import SCENARIOS
django.setup()
for function in SCENARIOS.values():
    pkgutil.resolve_name(f"benchmarks.scenarios.{function}")
"""


def test_a_scenario_runs_on_real_servers_and_the_others_import(process, tmp_path):
    saved = tmp_path / "results.json"
    process(sys.executable, "-m", "benchmarks", "latency", "--quick", "--ours", "--json", saved).check(150)
    [row] = json.loads(saved.read_text())["scenarios"]["latency"]["rows"]
    assert len(row["ours"]["samples"]) == 10
    settings = {"DJANGO_SETTINGS_MODULE": "benchmarks.site.settings"}
    process(sys.executable, "-c", IMPORT_EVERY_SCENARIO, env=settings).check(60)


@pytest.mark.parametrize("found", [[1, 2], [1, 3, 2], [1, 2, 2, 3], [1, 2, 3, 4]])
def test_work_that_is_incomplete_or_out_of_order_does_not_count(found):
    with pytest.raises(WrongResult):
        verify(found, [1, 2, 3], "Lines")


def test_measuring_a_scenario_again_replaces_only_its_rows():
    def rate(ours):
        return Outcome([Row("Work", Figure([ours], "/s"), "peer", Figure([100], "/s"), times_better=3)], 1)

    page = (ROOT / "docs/performance.md").read_text()
    page = table.updated(page, "Here", "replay", Outcome([], 1, "exit status 1"))
    page = table.updated(page, "Here", "writes", rate(299))
    missed = "| `writes` | Work | 299/s | peer: 100/s | 2.99x better | ≥ 3x better | **missed** |"
    met = "| `writes` | Work | 301/s | peer: 100/s | 3.01x better | ≥ 3x better | met |"
    assert missed in page

    after = table.updated(page, "Here", "writes", rate(301))
    changed = [(old, new) for old, new in zip(page.split("\n"), after.split("\n"), strict=True) if old != new]
    assert changed[1:] == [(missed, met)]  # After the count of targets.
    assert "| `replay` | Did not finish: exit status 1 |" in after
