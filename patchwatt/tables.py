"""The one reader of CSV, TSV and xlsx tables as people save them: any separator, a title above the header, empty rows.

Columns are asked for as `{name: other spellings}`. Case, spaces and punctuation in a heading do not matter.
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.text import decode, encoding_of, trimmed

Columns = Mapping[str, Iterable[str]]
Line = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells."""

SEPARATORS = ",;\t| "
HEADER_WITHIN = 50
MAX_WORKBOOK_BYTES = 256 << 20
MAX_WORKBOOK_CELLS = 20_000_000
_HEAD_BYTES = 1 << 18


class NoHeaderError(UsageError):
    """No row names all the required columns."""


class NumberCell(str):
    """A cell that a workbook holds as a number, so zeros that were typed at its ends are lost."""


@dataclass(frozen=True)
class Layout:
    """What a bulk reader needs to know of a text table."""

    encoding: str
    """Decode with errors="replace"."""
    separator: str
    """Spaces after it are to be skipped."""
    header_line: int
    """Counted from 1 in physical lines, so also the number of lines to skip."""
    columns: dict[str, int]
    """The position of each column that was found."""
    width: int


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    """Trimmed. An optional column that the file lacks is absent."""
    surplus: tuple[str, ...] = ()
    """Cells to the right of the header: a sign of a separator that was not quoted."""


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row]:
    try:
        return parse_table(path.read_bytes(), str(path), required, optional)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def parse_table(data: bytes, name: str, required: Columns, optional: Columns | None = None) -> list[Row]:
    """The rows of a text table, or of every sheet that has the columns. Empty rows and repeated headers are dropped."""
    header = _Header(name, required, optional or {})
    if not is_workbook(data):
        text = decode(data, name)
        separator = header.find_in_text(text)[0]
        return header.rows_of(split_lines(text, separator, name))
    sheets = [sheet for sheet in read_sheets(data, name) if header.find(sheet)]
    if not sheets:
        raise header.missing()
    return [row for sheet in sheets for row in header.rows_of(iter(sheet))]


def detect_layout(path: Path, required: Columns, optional: Columns | None = None) -> Layout | None:
    """The layout of a text table of any size, in constant memory. None for a workbook: use `read_table`."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if head.startswith(b"PK\3\4"):
                return None
            file.seek(0)
            encoding = encoding_of(file)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    header = _Header(str(path), required, optional or {})
    separator, (line, cells) = header.find_in_text(head.decode(encoding, errors="replace"))
    return Layout(encoding, separator, line, header.positions(cells), len(cells))


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\3\4") and b"xl/workbook.xml" in data


def split_lines(text: str, separator: str, name: str) -> Iterator[Line]:
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from io.StringIO(text, newline=None)
        ended = True

    reader, line = csv.reader(lines(), delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            if ended:  # Only an open quote makes the reader look past the last line.
                raise csv.Error("a quote is never closed")
            line = reader.line_num
            yield line, [trimmed(cell) for cell in cells]
    except csv.Error as error:
        raise UsageError(
            f"{name}, line {line + 1}: {error}. Check the quotes there, and that the file is whole."
        ) from None


def read_sheets(data: bytes, name: str) -> list[list[Line]]:
    """The visible sheets of an xlsx workbook."""
    import openpyxl  # slow to import, and seldom needed

    too_large = UsageError(f"{name} is too large for a workbook. Save it as CSV.")
    sheets: list[list[Line]] = []
    cells = 0
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise too_large
        with warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    continue
                sheet.reset_dimensions()  # some programs write a wrong size
                sheets.append([])
                for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
                    if (cells := cells + len(values) + 1) > MAX_WORKBOOK_CELLS:
                        raise too_large
                    if any(value is not None for value in values):
                        sheets[-1].append((line, [_cell(value) for value in values]))
    except UsageError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise UsageError(f"{name} is not a readable xlsx workbook ({error}). Save it again, or as CSV.") from None
    return sheets


def _cell(value: object) -> str:
    if type(value) in (int, float):
        return NumberCell(value)
    return "" if value is None else trimmed(str(value))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


class _Header:
    def __init__(self, name: str, required: Columns, optional: Columns) -> None:
        self.name = name
        self.required = list(required)
        self.spellings = {
            column: [_plain(spelling) for spelling in (column, *aliases)]
            for column, aliases in {**required, **optional}.items()
        }
        self.closest: set[str] = set()

    def find(self, lines: Iterable[Line]) -> Line | None:
        for line, cells in islice((line for line in lines if any(line[1])), HEADER_WITHIN):
            headings = {_plain(cell) for cell in cells}
            found = {column for column in self.required if headings.intersection(self.spellings[column])}
            if len(found) == len(self.required):
                return line, cells
            self.closest = max(self.closest, found, key=len)
        return None

    def find_in_text(self, text: str) -> tuple[str, Line]:
        for separator in SEPARATORS:
            try:
                if found := self.find(split_lines(text[:_HEAD_BYTES], separator, self.name)):
                    return separator, found
            except UsageError:  # Quotes need not pair up under the wrong separator.
                continue
        raise self.missing()

    def missing(self) -> NoHeaderError:
        lacking = [column for column in self.required if column not in self.closest] or self.required
        return NoHeaderError(
            f"{self.name} has no column named {' or '.join(lacking)}. "
            f"It needs a header row with the columns {', '.join(self.required)}."
        )

    def positions(self, cells: Sequence[str]) -> dict[str, int]:
        """The earliest spelling wins, so `cve` is preferred to an `id` beside it."""
        headings = [_plain(cell) for cell in cells]
        positions = {}
        for column, spellings in self.spellings.items():
            if spelling := next((spelling for spelling in spellings if spelling in headings), None):
                if headings.count(spelling) > 1:
                    raise UsageError(f"{self.name} has two columns named {column}. Remove or rename one.")
                positions[column] = headings.index(spelling)
        return positions

    def rows_of(self, lines: Iterator[Line]) -> list[Row]:
        found = self.find(lines)
        if found is None:
            raise self.missing()
        header = found[1]
        positions, width = self.positions(header), len(header)
        rows = []
        for line, cells in lines:
            if any(cells) and cells != header:
                cells += [""] * (width - len(cells))
                surplus = tuple(filter(None, cells[width:]))
                rows.append(Row(line, {column: cells[at] for column, at in positions.items()}, surplus))
        return rows
