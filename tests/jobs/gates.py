"""Holding a job at a line, in another process, until the test lets it go on."""

from pathlib import Path

from tests.support.waiting import wait_for


def arrive(gate):
    Path(f"{gate}.reached").touch()


def stop_at(gate):
    arrive(gate)
    wait_for(Path(f"{gate}.open").exists, timeout=170)


def await_arrival(gate):
    wait_for(Path(f"{gate}.reached").exists, timeout=60)


def open_gate(gate):
    Path(f"{gate}.open").touch()
