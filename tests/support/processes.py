"""Subprocesses that are always stopped, together with their children."""

import atexit
import contextlib
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGTERM

import psutil

from tests.support.waiting import TIMEOUT, wait_for

ROOT = Path(__file__).resolve().parents[2]


def environment(overrides=None):
    """This process's environment with `overrides`: None removes a name, and a non-string becomes JSON."""
    merged = {**os.environ, "PYTHONUNBUFFERED": "1", **(overrides or {})}
    return {name: as_variable(value) for name, value in merged.items() if value is not None}


def as_variable(value):
    return os.fspath(value) if isinstance(value, str | Path) else json.dumps(value)


class Process:
    """Starts at once, in its own process group, with its output captured in `log`."""

    def __init__(self, *argv, env=None, cwd=ROOT, **popen_options):
        self.argv = [str(part) for part in argv]
        descriptor, self._log_path = tempfile.mkstemp(prefix="taskevents-", suffix=".log")
        self._final_log = None
        with open(descriptor, "wb") as output:
            self._popen = subprocess.Popen(
                self.argv,
                env=environment(env),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid
        atexit.register(self.kill)

    def __repr__(self):
        return " ".join(self.argv)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()

    @property
    def log(self):
        if self._final_log is not None:
            return self._final_log
        return Path(self._log_path).read_text(errors="replace")

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def descendants(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).children(recursive=True) if self.running else []
        return []

    def signal(self, number):
        """Signal the whole group, as a terminal does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self, timeout=TIMEOUT):
        """Return the exit status."""
        try:
            return self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self} still runs after {timeout} s:\n{self.log}") from None

    def check(self, timeout=TIMEOUT):
        """Wait for a successful exit, and return the log."""
        status = self.wait(timeout)
        assert status == 0, f"{self} exited with {status}:\n{self.log}"
        return self.log

    def wait_until(self, condition, timeout=TIMEOUT):
        """Like `wait_for`, but a failure shows the log, and comes at once if the process exits."""
        try:
            wait_for(lambda: not self.running or condition(), timeout, message=condition)
            value = condition()
            assert value, f"Exited with {self.returncode}"
        except AssertionError as error:
            raise AssertionError(f"{self}: {error}\n{self.log}") from None
        return value

    def wait_for_log(self, pattern, timeout=TIMEOUT):
        """Return the first match of a regular expression in the log."""
        return self.wait_until(lambda: re.search(pattern, self.log), timeout)

    def stop(self, number=SIGTERM, timeout=10):
        """Ask the process to exit, then kill whatever is left."""
        if self.running:
            self._popen.send_signal(number)
            self.signal(SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(timeout)
        self.kill()

    def kill(self):
        if self._final_log is not None:
            return
        # PostgreSQL's backends and RQ's work horses leave the group.
        descendants = self.descendants()
        self.signal(SIGKILL)
        for child in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self._popen.wait()
        wait_for(lambda: not any(map(is_alive, descendants)))
        self._final_log = self.log
        os.unlink(self._log_path)
        atexit.unregister(self.kill)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run(*argv, timeout=120, **options):
    """Run a command that must succeed, and return its output."""
    with Process(*argv, **options) as process:
        return process.check(timeout)
