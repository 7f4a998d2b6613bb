"""The one reader of CSV, TSV and xlsx tables as people save them: any separator, a title above the header, empty rows.

Columns are asked for as `{name: other spellings}`. Case, spaces and punctuation in a heading do not matter.

`csv` splits the text. `pandas.read_csv` is faster, but loses the line numbers that messages need, shifts every column
if the first row has a surplus cell, and refuses trailing separators. Its guess at the separator, `csv.Sniffer`, is
misled by titles, so the header decides.
"""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import TextIO

from patchwatt.base.errors import UsageError
from patchwatt.base.text import PADDING, decode_lines, trimmed

Columns = Mapping[str, Iterable[str]]
Line = tuple[int, list[str]]
"""The number of the line on which a row ends, and its cells."""

SEPARATORS = ",;\t| "
HEADER_WITHIN = 50
MAX_WORKBOOK_BYTES = 256 << 20
MAX_WORKBOOK_CELLS = 20_000_000
WORKBOOK_START = b"PK\3\4"
_HEAD_LENGTH = 1 << 18


class NoHeaderError(UsageError):
    """No row names all the required columns."""


class NumberCell(str):
    """A cell that a workbook holds as a number, so zeros that were typed at its ends are lost."""


@dataclass(frozen=True)
class Table:
    columns: dict[str, int]
    """The position of each column that was found."""
    header: list[str]
    below: Iterator[Line]
    separator: str | None = None
    """None in a workbook."""

    def lines(self) -> Iterator[Line]:
        """Without empty rows and repeated headers. Cells are not trimmed, and at least as many as the headings."""
        header, first = list(map(trimmed, self.header)), min(self.columns.values())
        for line, cells in self.below:
            cells += [""] * (len(header) - len(cells))
            is_header = header[first] in cells[first] and list(map(trimmed, cells[: len(header)])) == header
            if any(cells) and not is_header:
                yield line, cells

    def named(self, cells: list[str]) -> dict[str, str]:
        """Trimmed, as a workbook's are already. An optional column that the table lacks is absent."""
        return {column: trimmed(cells[at]) if self.separator else cells[at] for column, at in self.columns.items()}

    def surplus(self, cells: list[str]) -> list[str]:
        """Cells to the right of the header: a sign of a separator that was not quoted."""
        return list(filter(None, map(trimmed, cells[len(self.header) :])))


@contextmanager
def open_tables(file: io.BufferedReader, name: str, required: Columns, optional: Columns) -> Iterator[list[Table]]:
    """The text table, which is read as it is used, or every sheet that has the columns."""
    header = _Header(name, required, optional)
    if not file.peek().startswith(WORKBOOK_START):
        with decode_lines(file, name) as text:
            yield [header.find_in_text(text)]
        return
    sheets = map(iter, read_sheets(file.read(), name))
    if not (tables := [header.table(cells, lines) for lines in sheets if (cells := header.find(lines))]):
        raise header.missing()
    yield tables


def keys_named(keys: Sequence[str], column: str, spellings: Iterable[str]) -> list[str]:
    """In the order of the spellings, so that `cve` is preferred to an `id` beside it."""
    ranks = list(map(_plain, [column, *spellings]))
    return sorted((key for key in keys if _plain(key) in ranks), key=lambda key: ranks.index(_plain(key)))


def read_sheets(data: bytes, name: str) -> list[list[Line]]:
    """The visible sheets of an xlsx workbook. `pandas.read_excel` has no limits, and reads hidden sheets too."""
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


def _split(text: Iterable[str], separator: str, name: str) -> Iterator[Line]:
    has_ended = False

    def lines() -> Iterator[str]:
        nonlocal has_ended
        for line in text:
            yield line.rstrip(PADDING)
        has_ended = True

    reader, line = csv.reader(lines(), delimiter=separator, skipinitialspace=True), 0
    try:
        for cells in reader:
            if has_ended:  # Only an open quote makes the reader look past the last line.
                raise csv.Error("a quote is never closed")
            line = reader.line_num
            yield line, cells
    except csv.Error as error:
        advice = "Check the quotes there, and that the file is whole."
        raise UsageError(f"{name}, line {line + 1}: {error}. {advice}") from None


@lru_cache(maxsize=1024)
def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


class _Header:
    def __init__(self, name: str, required: Columns, optional: Columns) -> None:
        self.name, self.required, self.wanted = name, required, {**required, **optional}
        self.lacking = list(required)

    def find(self, lines: Iterator[Line]) -> list[str]:
        """Reads up to the header, and gives its cells, if there is one."""
        for _, cells in islice((line for line in lines if any(line[1])), HEADER_WITHIN):
            lacking = [column for column, others in self.required.items() if not keys_named(cells, column, others)]
            if not lacking:
                return cells
            self.lacking = min(self.lacking, lacking, key=len)
        return []

    def find_in_text(self, text: TextIO) -> Table:
        head = text.read(_HEAD_LENGTH).lstrip("\ufeff")
        for separator in SEPARATORS:
            with suppress(UsageError):  # Quotes need not pair up under the wrong separator.
                if self.find(_split(io.StringIO(head), separator, self.name)):
                    break
        else:
            raise self.missing()
        lines = _split(chain(io.StringIO(head + text.readline()), text), separator, self.name)
        return self.table(self.find(lines), lines, separator)

    def missing(self) -> NoHeaderError:
        return NoHeaderError(
            f"{self.name} has no column named {' or '.join(self.lacking)}. "
            f"It needs a header row with the columns {', '.join(self.required)}."
        )

    def table(self, cells: list[str], below: Iterator[Line], separator: str | None = None) -> Table:
        found = {column: keys for column, others in self.wanted.items() if (keys := keys_named(cells, column, others))}
        for column, (best, *others) in found.items():
            if _plain(best) in map(_plain, others):
                raise UsageError(f"{self.name} has two columns named {column}. Remove or rename one.")
        return Table({column: cells.index(keys[0]) for column, keys in found.items()}, cells, below, separator)
