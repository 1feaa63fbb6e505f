"""An append-only file in which a job records its side effects, across processes and rollbacks."""

from pathlib import Path


def append_entry(directory, name, entry):
    with Path(directory, name).open("a") as file:
        file.write(f"{entry}\n")


def read_entries(directory, name):
    path = Path(directory, name)
    return path.read_text().splitlines() if path.exists() else []
