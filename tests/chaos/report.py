"""Figures as Markdown, for the terminal and for docs/chaos.md."""

import os
import platform
import re

import django
import psutil

from tests.support.processes import ROOT

PAGE = ROOT / "docs/chaos.md"


def table(header, rows):
    def line(cells):
        return f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else cell for cell in cells)} |"

    rule = "".join("|--:" if isinstance(cell, int) else "|---" for cell in rows[0]) + "|"
    return "\n".join([line(header), rule, *map(line, rows)])


def in_two_columns(header, counts):
    rows = list(counts)
    half = (len(rows) + 1) // 2
    right = [*rows[half:], ("", "")]
    return table(header * 2, [(*left, *right[n]) for n, left in enumerate(rows[:half])])


def machine():
    return (
        f"{os.cpu_count()} cores and {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, Django {django.get_version()}"
    )


def with_section(page, name, text):
    marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end of {name} -->)", re.DOTALL)
    if not marked.search(page):
        raise ValueError(f"The page has no <!-- {name} --> section.")
    return marked.sub(lambda _: f"{text}\n", page)
