"""The process that `record.py` starts: it runs one set of scenarios on the release, and writes the file."""

import os
import sys
import sysconfig
from importlib import import_module
from pathlib import Path
from unittest import mock

import django
from django.core.management import call_command

import taskevents
from tests.formats.recordings import format_json
from tests.support.processes import ROOT


def main(scenario_set, output_file, package_directory):
    if not Path(taskevents.__file__).is_relative_to(package_directory):
        sys.exit(f"Imported {taskevents.__file__}, not the release in {package_directory}.")
    import_module("tests.site.celery")
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    scenarios = import_module("tests.formats.scenarios")
    record = {"rows": scenarios.record_rows, "messages": scenarios.record_messages}[scenario_set]
    text = format_json({"release": os.environ["RECORDED_RELEASE"]} | record())
    # Stored tracebacks name directories of the recording machine. This is the only change to the data.
    for directory in (package_directory, ROOT, sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")):
        text = text.replace(f"{directory}/", "")
    Path(output_file).write_text(text + "\n")


if __name__ == "__main__":
    with mock.patch("socket.gethostname", return_value="recorder"):
        main(*sys.argv[1:])
