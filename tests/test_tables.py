import openpyxl
import pytest

from patchwatt.errors import UsageError
from patchwatt.tables import Layout, detect_layout, parse_table, read_table
from patchwatt.text import storable

COLUMNS = {"name": (), "run_time": ("seconds",)}
CELLS = [{"name": "café", "run_time": "1"}]


@pytest.mark.parametrize(
    "data",
    [
        "name,run_time\ncafé,1".encode("utf-8-sig"),
        "Name\tRun Time\r\ncafé\t1\r\n".encode("utf-16"),
        "name,seconds\rcafé,1\r".encode("utf-16-be"),
        "sep=;\nOur runs, May\n\n;NAME ;seconds;\n;;;\n;café ; 1;\n;NAME ;seconds;\n".encode("cp1252"),
        '| name | seconds |\n| "café" | 1 |\n'.encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    assert [row.cells for row in parse_table(data, "runs", COLUMNS)] == CELLS


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    sheet = workbook.create_sheet()
    for row in (["Runs"], ["name", "seconds"], ["café", 1]):
        sheet.append(row)
    workbook.save(tmp_path / "runs.xlsx")
    assert [(row.line, row.cells) for row in read_table(tmp_path / "runs.xlsx", COLUMNS)] == [(3, CELLS[0])]


def test_the_layout_sees_an_encoding_that_shows_only_late(tmp_path):
    (tmp_path / "runs").write_bytes(b"Runs\n\nseconds;name\n" + b"1;a\n" * 300_000 + b"1;caf\xe9\n")
    assert detect_layout(tmp_path / "runs", COLUMNS) == Layout("cp1252", ";", 3, {"name": 1, "run_time": 0}, 2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"name,other\na,1", "no column named run_time"),
        (b"name,seconds,name\na,1,b", "two columns named name"),
        (b'name,seconds\n"a,1\nb,2\n', "line 2: a quote is never closed"),
        (b"\x7fELF\0\0\0\0\1\1", "not a text file"),
    ],
)
def test_what_cannot_be_read_says_why(data, message):
    with pytest.raises(UsageError, match=message):
        parse_table(data, "runs", COLUMNS)


def test_text_is_made_storable():
    assert storable("a\0b\ud800é") == "a\ufffdb\ufffdé"
