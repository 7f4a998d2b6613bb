"""The wanted columns of a CSV, TSV, xlsx, JSON or Parquet file as one frame, before any cell is interpreted."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet

from patchwatt import tables
from patchwatt.errors import UsageError
from patchwatt.text import decode, storable, trimmed

_JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_SPACES = re.compile(r"\s*")


@dataclass(frozen=True)
class Sheet:
    cells: pd.DataFrame
    """Trimmed text, or numbers where the format has them. The index is the row's number in the file."""
    row_word: str
    is_table: bool = False
    separator: str | None = None


def read_sheet(path: Path, required: tables.Columns, optional: tables.Columns) -> Sheet:
    """The format is told from the content."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        if head.startswith(b"PAR1"):
            return Sheet(_read_parquet(path, required, optional), "row")
        if not head.startswith(b"PK\3\4") and (path.suffix.lower() == ".json" or _JSON_START.match(decode(head, path))):
            return Sheet(_pick(_read_json(path), path, required, optional), "object")
        layout = tables.detect_layout(path, required, optional)
        cells = _read_in_bulk(path, layout) if layout else None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    row_word = "line" if layout else "row"
    if cells is None:
        cells = _read_row_by_row(path, required, optional, row_word)
    return Sheet(cells, row_word, is_table=True, separator=layout.separator if layout else None)


def _read_in_bulk(path: Path, layout: tables.Layout) -> pd.DataFrame | None:
    """None for an irregular table, which the slower reader either understands or explains."""
    with path.open(encoding=layout.encoding, errors="replace") as file:
        for _ in range(layout.header_line - 1):
            file.readline()
        try:
            table = pd.read_csv(
                file,
                sep=layout.separator,
                header=None,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError:
            return None
    if table.shape[1] != layout.width or any(table[at].str.contains("\n", regex=False).any() for at in table):
        return None
    table.index += layout.header_line
    cells = pd.DataFrame({column: _text(table[at]) for column, at in layout.columns.items()})
    return cells[cells.ne(cells.iloc[0]).any(axis="columns")]


def _read_row_by_row(path: Path, required: tables.Columns, optional: tables.Columns, row_word: str) -> pd.DataFrame:
    rows = tables.read_table(path, required, optional)
    for row in rows:
        if row.surplus and row_word == "line" and not next(iter(row.cells.values())).startswith("#"):
            raise UsageError(
                f"{path}, line {row.line}: there are more cells than headings. "
                "Put quotes around a value that holds the separator, such as a decimal comma."
            )
    table = pd.DataFrame([row.cells for row in rows], dtype=str)
    return pd.DataFrame({column: _text(table[column]) for column in table}).set_axis([row.line for row in rows])


def _read_json(path: Path) -> pd.DataFrame:
    """A list of objects, a list under "samples", or one object a line. Numbers stay as they were written."""
    text = decode(path.read_bytes(), path)
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    objects: list[Any] = []
    end = 0
    try:
        while (spaces := _SPACES.match(text, end)) and spaces.end() < len(text):
            value, end = decoder.raw_decode(text, spaces.end())
            value = value.get("samples", value) if isinstance(value, dict) else value
            objects += value if isinstance(value, list) else [value]
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Correct it, or export it again.") from None
    for number, value in enumerate(objects, 1):
        if not isinstance(value, dict):
            raise UsageError(f"{path}, item {number}: this is not an object. The file must be a list of objects.")
    return pd.DataFrame(objects, dtype=object)


def _read_parquet(path: Path, required: tables.Columns, optional: tables.Columns) -> pd.DataFrame:
    try:
        table = pyarrow.parquet.read_table(path).to_pandas(ignore_metadata=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise UsageError(f"{path} is not a readable Parquet file ({error}). Export it again.") from None
    return _pick(table, path, required, optional)


def _pick(table: pd.DataFrame, path: Path, required: tables.Columns, optional: tables.Columns) -> pd.DataFrame:
    """The wanted columns, under any of the spellings that a table may use."""
    cells = pd.DataFrame(index=table.index)
    for column, aliases in {**required, **optional}.items():
        if keys := _keys_named(table.columns, [column, *aliases]):
            values = table[keys[0]]
            for key in keys[1:]:
                values = values.where(values.notna(), table[key])
            cells[column] = values if pd.api.types.is_float_dtype(values) else _text(values)
        elif column in required and len(table):
            raise UsageError(f"{path} has no column named {column}. It needs {', '.join(required)}.")
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


def _keys_named(keys: Iterable[str], spellings: list[str]) -> list[str]:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]+", "", name.casefold())

    return [key for spelling in spellings for key in keys if plain(key) == plain(spelling)]


def _text(values: pd.Series) -> pd.Series:
    if not isinstance(values.dtype, pd.StringDtype):
        texts = values.astype(object).where(values.notna(), "")
        values = pd.Series([storable(str(value)) for value in texts], index=values.index, dtype=str)
    values = values.fillna("").str.strip()
    if (is_unusual := values.str.contains("[^ -~]")).any():
        values[is_unusual] = values[is_unusual].map(_cleaned)
    return values


def _cleaned(text: str) -> str:
    return trimmed(unicodedata.normalize("NFC", _COLOUR_CODE.sub("", text)))
