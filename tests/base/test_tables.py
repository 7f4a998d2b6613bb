import io

import openpyxl
import pytest

from patchwatt.base.errors import UsageError
from patchwatt.base.tables import open_tables
from patchwatt.base.text import decode, storable

COLUMNS = {"name": (), "run_time": ("seconds",)}
CELLS = [{"name": "café", "run_time": "1"}]


def read(data):
    with open_tables(io.BufferedReader(io.BytesIO(data)), "runs", COLUMNS, {}) as tables:
        return [(line, table.named(cells)) for table in tables for line, cells in table.lines()]


@pytest.mark.parametrize(
    "data",
    [
        "name,run_time\ncafé,1".encode("utf-8-sig"),
        "Name\tRun Time\r\ncafé\t1\r\n".encode("utf-16"),
        "name,seconds\rcafé,1\r".encode("utf-16-be"),
        "sep=;\nOur runs, May\n\n;NAME ;seconds;\n;;;\n;café ; 1;\n;NAME ;seconds;\n".encode("cp1252"),
        '| name | seconds |\n| "café" | 1 |\n'.encode(),
        "name,seconds\ncafé,1\n\ufeffname,seconds\n\x1a".encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    assert [cells for _, cells in read(data)] == CELLS


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    sheet = workbook.create_sheet()
    for row in (["Runs"], ["name", "seconds"], ["café", 1]):
        sheet.append(row)
    workbook.save(tmp_path / "runs.xlsx")
    assert read((tmp_path / "runs.xlsx").read_bytes()) == [(3, CELLS[0])]


def test_a_stray_byte_far_down_changes_nothing_else():
    rows = read(b"Runs\n\nseconds;name\n" + "1;café\n".encode() * 50_000 + b"1;caf\xe9\n")
    assert rows == [(line, CELLS[0]) for line in range(4, 50_005)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_reads_the_same_in_any_usual_encoding(encoding):
    assert decode("Müller \u2013 5 €\r\n".encode(encoding), "note") == "Müller \u2013 5 €\r\n"


def test_one_bad_byte_spoils_only_itself():
    assert decode("né ".encode() + b"\x81" + " 日本".encode(), "note") == "né \ufffd 日本"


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
        read(data)


def test_text_is_made_storable():
    assert storable("a\0b\ud800é") == "a\ufffdb\ufffdé"
