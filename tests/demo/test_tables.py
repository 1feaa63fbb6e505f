import pytest

from project.tables import Unreadable, read_table

CLEAN = "name,unit price\nCrème brûlée,4 €\n“Tea”,2 €\n"
EXPECTED = [["Crème brûlée", "4 €"], ["“Tea”", "2 €"]]

SAVED_AS = {
    "utf-8": CLEAN.encode(),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "header case and spaces": CLEAN.replace("name,unit price", " NAME , Unit  Price ").encode(),
    "title": f"Menu,\n\n{CLEAN}".encode(),
    "separator hint": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "spaces around quotes": CLEAN.replace("Crème brûlée,4 €", ' "Crème brûlée" , "4 €" ').encode(),
    "end mark": f"{CLEAN}\x1a".encode(),
    "empty rows": CLEAN.replace("\n", "\n,\n\n").encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(way):
    table = read_table(SAVED_AS[way])
    assert table.columns == ["name", "unit price"]
    assert [row.cells for row in table.rows] == EXPECTED
    assert table.is_unicode == (way != "cp1252")


def test_a_title_above_rows_that_are_mostly_empty():
    assert read_table(b"Report\na,b,c\n1,,\n2,,\n").columns == ["a", "b", "c"]


def test_quoted_and_long_cells_are_kept_whole():
    table = read_table(b'a,b\n"x,""y"" , z",' + b"w" * 200_000)
    assert table.rows[0].cells == ['x,"y" , z', "w" * 200_000]


def test_a_decimal_comma_is_not_a_delimiter():
    table = read_table(b"price, net;weight\n1,5;2\n3,5;4\n")
    assert [row.cells for row in table.rows] == [["1,5", "2"], ["3,5", "4"]]


def test_an_unnamed_index_column_keeps_the_header():
    assert read_table(b",a,b\n0,1,2\n1,3,4\n").columns == ["column 1", "a", "b"]


def test_line_numbers_count_line_breaks_inside_cells():
    assert [row.line for row in read_table(b'a,b\n"x\ny",1\n\nz,2\n').rows] == [2, 5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n\n", "empty"),
        (b"a,b\n", "no rows"),
        (b'a,b\n1,2\n"3,4\n5,6\n', "Line 3 .* quote"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"<html><table>\n<tr>", "HTML"),
        (b'[\n{"a": 1, "b": 2}]', "JSON"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not plain text"),
        ((b"a," * 200 + b"a\n") * 2, "201 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(Unreadable, match=cause):
        read_table(content)
