"""Reading a CSV file as people and spreadsheets save it. Cells stay text: no date or number is guessed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from bs4.dammit import UnicodeDammit

DELIMITERS = ";\t|,"  # The comma loses a tie, because it is also a decimal mark.
SAMPLE_ROWS = 100
MAX_COLUMNS = 200
OTHER_FORMAT = re.compile(r"\s*(%PDF|<html|<!doctype|<\?xml|<table|\[\s*\{|\{\s*\")", re.IGNORECASE)

csv.field_size_limit(2**30)  # The upload's own limit is enough.


class Unreadable(Exception):
    """Its message is for the person who uploaded the file."""


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Table:
    header: Row
    rows: list[Row]
    titles: list[Row]  # What stands above the header.
    is_unicode: bool  # If not, Windows-1252 was a guess.

    @property
    def columns(self) -> list[str]:
        """The header's names. Empty columns on the right are a spreadsheet's padding."""
        names = [" ".join(cell.lower().split()) for cell in self.header.cells]
        while not names[-1]:
            names.pop()
        return [name or f"column {number}" for number, name in enumerate(names, 1)]


def read_table(content: bytes) -> Table:
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = io.StringIO(decoded.unicode_markup or "", None).read().removesuffix("\x1a")  # DOS's end mark.
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("This is a workbook or an archive. Save the sheet as CSV, and upload that.")
    if OTHER_FORMAT.match(text):
        raise Unreadable("This is PDF, HTML, XML or JSON. Export the table as CSV, and upload that.")
    if "\0" in text:
        raise Unreadable("The file holds NUL bytes, so it is not plain text. Save it as CSV in UTF-8.")
    rows = list(_rows(text, max(DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))))
    if not rows:
        raise Unreadable("The file is empty.")
    start = _header_position(rows)
    is_unicode = (decoded.original_encoding or "").startswith("utf")
    table = Table(header=rows[start], rows=rows[start + 1 :], titles=rows[:start], is_unicode=is_unicode)
    if not table.rows:
        raise Unreadable(f"The file has a header, on line {table.header.line}, but no rows under it.")
    if (width := len(table.columns)) > MAX_COLUMNS:
        raise Unreadable(f"The header has {width} columns. The limit is {MAX_COLUMNS}.")
    return table


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    # The strict reader, which alone finds an unclosed quote, would refuse spaces after a closing one.
    text = re.sub(rf'(?<![^{delimiter}\n]) *+("(?:[^"]|"")*+") *', r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            row = Row(line, [cell.strip() for cell in cells])
            if row.filled:
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(f"Line {line} has a misplaced or unclosed quote ({error}).") from None


def _regularity(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(Unreadable):
        widths.update(len(row.cells) for row in islice(_rows(text, delimiter), SAMPLE_ROWS))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _header_position(rows: list[Row]) -> int:
    """A title fills fewer cells than a usual row. A header may leave one column unnamed."""
    usual = Counter(row.filled for row in rows[:SAMPLE_ROWS]).most_common(1)[0][0]
    width = Counter(len(row.cells) for row in rows[:SAMPLE_ROWS]).most_common(1)[0][0]

    def is_header(row: Row) -> bool:
        has_unnamed = not row.cells[0] or (usual > 3 and "" in row.cells)
        return row.filled + has_unnamed >= usual and (row.filled > 1 or width < 3)

    return next((position for position, row in enumerate(rows) if is_header(row)), 0)
