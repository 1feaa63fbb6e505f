"""Record the rows, queue messages and tokens that a release of taskevents stores.

From the root of this repository, with the test dependencies and all four database servers installed:

    git worktree add ../release c2f8b8f  # Release 0.1.0.
    MYSQLD=/path/to/mysqld python -m tests.formats.record ../release tests/formats/format1

This starts temporary servers, and runs `scenarios.py` on the test site with the `taskevents` package of
that checkout. It writes one file for each database, and one for each queue (on PostgreSQL). Ids and times
differ on each run.

A recording stands for data that users have, so never edit it or record it again to make a test pass.
When a release stores a new format, record that release in a new directory.
"""

import argparse
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.processes import ROOT, run
from tests.support.servers import DATABASES, PostgreSQL, Redis

QUEUES = ("celery", "rq", "django")


def run_scenarios(checkout, output_file, scenario_set, env):
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as package_directory:
        # Only the package is copied, because the checkout's `tests` would shadow this one.
        shutil.copytree(checkout / "taskevents", Path(package_directory, "taskevents"))
        env = env | {
            "PYTHONPATH": f"{package_directory}:{ROOT}",
            "DJANGO_SETTINGS_MODULE": "tests.site.settings",
            "RECORDED_RELEASE": version,
            "LAYER": "none",
        }
        module = "tests.formats.recorder_process"
        run(sys.executable, "-P", "-m", module, scenario_set, output_file, package_directory, env=env)
    print(f"Wrote {output_file}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="A checkout of the release.")
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    checkout, output_directory = arguments.checkout.resolve(), arguments.output_directory.resolve()
    output_directory.mkdir(exist_ok=True)
    # These timers must not fall due while a test runs, unless the test advances the clock.
    options = {"CANCEL_GRACE": 1800, "RESEND_AFTER": 1800}
    for name, server_class in DATABASES.items():
        with server_class(durable=False) as server:
            env = {"DATABASE_URL": server.url, "TASKEVENTS": options}
            run_scenarios(checkout, output_directory / f"{name}.json", "rows", env)
    with PostgreSQL(durable=False) as server, Redis() as redis:
        for name in QUEUES:
            env = {
                "DATABASE_URL": server.create_database(name),
                "REDIS_URL": redis.url,
                "TASKEVENTS": options | {"BACKEND": name},
            }
            run_scenarios(checkout, output_directory / f"queue_{name}.json", "messages", env)


if __name__ == "__main__":
    main()
