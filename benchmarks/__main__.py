"""Runs the scenarios on throwaway servers, and prints each figure beside its target."""

import argparse
import dataclasses
import json
import os
import platform
import re
import resource
import signal
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks import profiling, table
from benchmarks.results import Outcome, Row
from benchmarks.scenarios import SCENARIOS
from tests.support.processes import ROOT, Process, run
from tests.support.servers import PostgreSQL, Redis

DOCS = ROOT / "docs/performance.md"
PACKAGES = (
    "django djangorestframework daphne uvicorn celery "
    "django-celery-results django-eventstream python-socketio dbos tqdm"
)
POSTGRESQL_OPTIONS = ["--max_connections=2200", "--shared_buffers=1GB", "--max_wal_size=8GB"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--quick", action="store_true", help="a smoke run, whose figures mean little")
    parser.add_argument(
        "--ours", action="store_true", help="leave out the peers, which need not be installed"
    )
    parser.add_argument(
        "--profile", type=Path, metavar="DIRECTORY", help="sample with py-spy; implies --ours"
    )
    parser.add_argument("--limit", type=float, default=400, help="seconds for each scenario (default: 400)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every sample")
    parser.add_argument("--write-docs", action="store_true", help="replace their rows in docs/performance.md")
    arguments = parser.parse_args()
    arguments.ours = arguments.ours or bool(arguments.profile)
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario named {', '.join(unknown)}; choose from {', '.join(SCENARIOS)}")
    if arguments.write_docs and (arguments.quick or arguments.ours):
        parser.error("--write-docs needs full sizes and the peers: no --quick, --ours or --profile")
    return arguments


def describe_machine(database: PostgreSQL, redis: Redis) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    with database.connect() as connection:
        postgresql = connection.info.parameter_status("server_version").split()[0]
    packages = [f"{name} {found.version}" for name in PACKAGES.split() for found in distributions(name=name)]
    return (
        f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB; Python {platform.python_version()}, "
        f"PostgreSQL {postgresql}, Redis {redis.connect().info()['redis_version']}, {', '.join(packages)}"
    )


def run_scenario(name: str, env: dict[str, str], limit: float, profile: Path | None) -> Outcome:
    start, failure = time.monotonic(), ""
    with (
        tempfile.NamedTemporaryFile("r") as output,
        Process(sys.executable, "-m", "benchmarks.scenario", name, output.name, env=env) as process,
    ):
        with profiling.sampling(process.pid, profile and profile / f"{name}.folded"):
            while process.running and time.monotonic() < start + limit:
                time.sleep(0.1)
        if process.returncode != 0:
            print(process.log, file=sys.stderr)
            failure = f"stopped after {limit:g} s" if process.running else f"exit status {process.returncode}"
        rows = [Row.from_json(json.loads(text)) for text in output]
    return Outcome(rows, time.monotonic() - start, failure)


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a terminated run stops its servers.
    outcomes: dict[str, Outcome] = {}
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (
        PostgreSQL(options=POSTGRESQL_OPTIONS) as database,
        Redis(options=["--client-output-buffer-limit", "pubsub 0 0 0"]) as redis,
    ):
        env = {
            "DJANGO_SETTINGS_MODULE": "benchmarks.site.settings",
            "DATABASE_URL": database.create_database("empty"),
            "REDIS_URL": redis.url,
            "BENCH_QUICK": "1" if arguments.quick else "",
            "BENCH_PEERS": "" if arguments.ours else "1",
        }
        run(sys.executable, "-m", "benchmarks.site.prepare", env=env)
        env["DATABASE_URL"] = database.create_database("scenario")
        machine = describe_machine(database, redis)
        print(f"{machine}\n\n{table.HEADER}", flush=True)
        for name in arguments.scenarios or SCENARIOS:
            with database.connect() as connection:
                connection.execute("DROP DATABASE scenario WITH (FORCE)")
                connection.execute("CREATE DATABASE scenario TEMPLATE empty")
            redis.connect().flushall()
            outcome = outcomes[name] = run_scenario(name, env, arguments.limit, arguments.profile)
            print(*table.lines(name, outcome), sep="\n", flush=True)
            if arguments.json:
                saved = {name: dataclasses.asdict(outcome) for name, outcome in outcomes.items()}
                arguments.json.write_text(json.dumps({"machine": machine, "scenarios": saved}, indent=1))
            if arguments.write_docs:
                DOCS.write_text(table.updated(DOCS.read_text(), machine, name, outcome))

    printed = [text for name, outcome in outcomes.items() for text in table.lines(name, outcome)]
    times = ", ".join(f"{name} {outcome.seconds:.0f}" for name, outcome in outcomes.items())
    print(f"\n{table.summary(printed)}\nSeconds: {times}.")
    return 1 if any(outcome.failure for outcome in outcomes.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
