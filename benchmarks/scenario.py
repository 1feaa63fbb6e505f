"""Runs one scenario in a process of its own, and appends each row to a file as it comes."""

import asyncio
import dataclasses
import inspect
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from pkgutil import resolve_name

import django

from benchmarks.results import Row
from benchmarks.scenarios import SCENARIOS


def main(name: str, output: Path) -> None:
    def save(row: Row) -> None:
        with output.open("a") as file:
            print(json.dumps(dataclasses.asdict(row)), file=file)

    async def save_all(rows: AsyncIterator[Row]) -> None:
        async for row in rows:
            save(row)

    django.setup()
    rows = resolve_name(f"benchmarks.scenarios.{SCENARIOS[name]}")()
    if inspect.isasyncgen(rows):
        asyncio.run(save_all(rows))
    else:
        for row in rows:
            save(row)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
