"""Environments and sites outside the checkout. No package index is asked."""

import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.processes import ROOT, Process, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OF_THE_TEST_SITE = dict.fromkeys(["DJANGO_SETTINGS_MODULE", "PYTHONPATH"])


def build_wheel(directory):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory)
    (wheel,) = directory.glob("*.whl")
    return wheel


def _with_dependencies(requirements, extras=("",), found=None):
    found = {} if found is None else found
    for wanted in map(Requirement, requirements):
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in extras)
        if applies and (key := (wanted.name, *sorted(wanted.extras))) not in found:
            found[key] = distribution(wanted.name)
            _with_dependencies(found[key].requires or (), ("", *wanted.extras), found)
    return found


def install(directory, source, others):
    """Make an environment with the package, what it declares and `others`, and return its Python.

    Those are linked from the running environment, so an import that is not declared fails as it would for
    a user.
    """
    venv.create(directory, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    for each in _with_dependencies([*PROJECT["dependencies"], *others]).values():
        for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(each.locate_file(name))
    python = directory / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-index", "--no-build-isolation", source)
    return python


class Project:
    """A Django project in a directory of its own."""

    def __init__(self, python, directory, env=None):
        self.python, self.directory, self.env = python, directory, OF_THE_TEST_SITE | (env or {})

    def start(self, *argv):
        return Process(self.python, *argv, cwd=self.directory, env=self.env)

    def run(self, *argv):
        return run(self.python, *argv, cwd=self.directory, env=self.env)

    def append(self, name, text):
        (path := self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(f"\n{text}")
