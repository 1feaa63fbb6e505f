"""The Markdown table, as printed and as kept in docs/performance.md."""

import re
from collections.abc import Iterable

from benchmarks.results import Outcome
from benchmarks.scenarios import SCENARIOS

BLOCK = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
VERDICTS = {True: "met", False: "**missed**", None: ""}
FAILED = "**failed**"


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


COLUMNS = ["Scenario", "Work", "taskevents", "Beside", "Ratio", "Target", "Result"]
HEADER = f"{line(COLUMNS)}\n{line(['---'] * len(COLUMNS))}"


def lines(name: str, outcome: Outcome) -> list[str]:
    rows = [[*row.cells(), VERDICTS[row.met]] for row in outcome.rows]
    if outcome.failure:
        rows.append([f"Did not finish: {outcome.failure}", "", "", "", "", FAILED])
    return [line([f"`{name}`", *cells]) for cells in rows]


def summary(rows: list[str]) -> str:
    met, missed, failed = (
        sum(row.endswith(f"| {verdict} |") for row in rows)
        for verdict in (VERDICTS[True], VERDICTS[False], FAILED)
    )
    return f"Targets met: {met}. Missed: {missed}." + (f" Failed scenarios: {failed}." if failed else "")


def updated(page: str, machine: str, name: str, outcome: Outcome) -> str:
    """The page with one scenario's rows replaced."""
    [block] = BLOCK.findall(page)
    kept = {each: re.findall(rf"^\| `{each}` \|.*", block, re.MULTILINE) for each in SCENARIOS}
    rows = [row for found in (kept | {name: lines(name, outcome)}).values() for row in found]
    return BLOCK.sub(
        lambda _: "\n".join([f"Machine: {machine}.", "", summary(rows), "", HEADER, *rows, ""]), page
    )
