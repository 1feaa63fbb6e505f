"""The command behind `make chaos`. It exits with 1 unless everything came out as it must."""

import argparse
import signal
import sys
import time
from collections import Counter
from dataclasses import replace

from tests.chaos import checker, report
from tests.chaos.runner import run
from tests.chaos.scenarios import DEFENCES, EVERYTHING, PEERS, SHIPPED, kind_of

SEEDS, EVENTS, FAULTS = 10, 1_000_000, 500
MOST_SEEDS = 20
MUTATED_SETTLE_TIMEOUT = 10
PEER_KINDS = ("skipped events", "steps backwards", "undelivered endings")


def run_aloud(title, scenario, seed, **options):
    result = run(scenario, seed, **options)
    phases = ", ".join(f"{phase} {seconds:.0f} s" for phase, seconds in result.seconds.items())
    print(f"{title}, seed {seed}: {summary([result])} ({phases})", flush=True)
    if result.evidence:
        print(result.describe(), flush=True)
    return result


def total(results, field):
    return sum((getattr(result, field) for result in results), Counter())


def summary(results):
    events, faults, anomalies = (total(results, field).total() for field in ("delivered", "faults", "counts"))
    return f"{events:,} events delivered, {faults:,} faults, {anomalies:,} anomalies"


def campaign(first, seeds):
    """Without `seeds`, go on until the totals are reached."""
    began, results = time.monotonic(), []
    for seed in range(first, first + (seeds or MOST_SEEDS)):
        results.append(run_aloud("Every fault", EVERYTHING, seed))
        delivered, faults = total(results, "delivered"), total(results, "faults")
        reached = len(results) >= SEEDS and delivered.total() >= EVENTS and faults.total() >= FAULTS
        if reached and not seeds:
            break
    anomalies, minutes = total(results, "counts"), (time.monotonic() - began) / 60
    figures = total(results, "figures") + Counter({f"events to {kind}": n for kind, n in delivered.items()})
    parts = [
        f"**{summary(results)}**: seeds {first} to {seed}, in {minutes:.1f} minutes on {report.machine()}.",
        report.in_two_columns(("Anomaly", "Count"), [(kind, anomalies[kind]) for kind in checker.KINDS]),
        report.in_two_columns(
            ("Fault", "Landed"), [(f"`{name}`", faults[name]) for name in EVERYTHING.faults]
        ),
        report.in_two_columns(("History", "Count"), sorted(figures.items())),
    ]
    return parts, not anomalies and (reached or seeds)


def defences(first, seeds):
    rows, passed = [], True
    for name, (short, kind) in DEFENCES.items():
        scenario, chosen = replace(short, seconds=2 * short.seconds), range(first, first + (seeds or 1))
        without = replace(scenario, without=name, settle_timeout=MUTATED_SETTLE_TIMEOUT)
        control = [run_aloud(f"With {name}", scenario, seed) for seed in chosen]
        mutated = [run_aloud(f"Without {name}", without, seed, keep_evidence=False) for seed in chosen]
        kept, removed = total(control, "counts"), total(mutated, "counts")
        others = ", ".join(other for other in checker.KINDS if removed[other] and other != kind)
        rows.append((f"`{name}`", kind, removed[kind], kept.total(), others))
        passed = passed and removed[kind] and not kept
    header = ("Removed", "Must show", "Count", "All anomalies with it in place", "Also shown")
    return [report.table(header, rows)], passed


def peers(first, seeds):
    parts, passed = [], True
    for title, scenario in PEERS.items():
        chosen, rows = range(first, first + (seeds or 1)), []
        results = [run_aloud(title, scenario, seed, keep_evidence=False) for seed in chosen]
        for kind in dict.fromkeys(map(kind_of, scenario.viewers)):
            counts = sum((result.counts_for(kind) for result in results), Counter())
            passed = passed and not (counts and kind in SHIPPED)
            named = [counts.pop(name, 0) for name in PEER_KINDS]
            rows.append((f"`{kind}`", total(results, "delivered")[kind], *named, counts.total()))
        for anomaly in (each for result in results for each in result.anomalies if not each.viewer):
            passed = False
            print(anomaly)
        faults, tasks = total(results, "faults").total(), total(results, "figures")["tasks completed"]
        header = ("Viewer", "Events delivered", *map(str.capitalize, PEER_KINDS), "Other")
        parts += [f"{title}: {faults} faults, {tasks} tasks.", report.table(header, rows)]
    return parts, passed


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main():
    commands = {command.__name__: command for command in (campaign, defences, peers)}
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="See docs/chaos.md.")
    parser.add_argument("command", nargs="?", choices=commands, default="campaign")
    parser.add_argument("--seed", type=positive, default=1, help="the first seed")
    parser.add_argument("--seeds", type=positive, help="run this many seeds, whatever the totals")
    parser.add_argument("--write-docs", action="store_true", help="put the figures in docs/chaos.md")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a terminated run stops its cluster.
    parts, passed = commands[options.command](options.seed, options.seeds)
    text = "\n\n".join(parts)
    print(f"\n{text}\n\n{'Passed' if passed else 'FAILED'}")
    if options.write_docs:
        report.PAGE.write_text(report.with_section(report.PAGE.read_text(), options.command, text))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
