"""The wanted columns of a CSV, TSV, xlsx, JSON or Parquet file as one frame, before any cell is interpreted."""

import json
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from pandas.api.types import union_categoricals

from patchwatt import tables
from patchwatt.errors import UsageError
from patchwatt.text import decode, storable, trimmed

_JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_SPACES = re.compile(r"\s*")
_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Sheet:
    cells: pd.DataFrame
    """Trimmed text, or numbers where the format has them. The index is the row's number in the file."""
    row_word: str
    is_table: bool = False
    separator: str | None = None


def per_value(cells: pd.Series, change: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """Changes text. Categories are changed once each, and stay categories."""
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return change(cells)
    codes, values = pd.factorize(change(pd.Series(cells.cat.categories)))
    changed = pd.Categorical.from_codes(codes[cells.cat.codes], values)
    return pd.Series(changed, index=cells.index)


def read_sheet(path: Path, required: tables.Columns, optional: tables.Columns, varied: Collection[str]) -> Sheet:
    """The format is told from the content. Columns other than the `varied` repeat few values, and may be categories."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
        if head.startswith(b"PAR1"):
            return Sheet(_read_parquet(path, required, optional, varied), "row")
        if not head.startswith(b"PK\3\4") and (path.suffix.lower() == ".json" or _JSON_START.match(decode(head, path))):
            return Sheet(_pick(_read_json(path), path, required, optional), "object")
        layout = tables.detect_layout(path, required, optional)
        cells = _read_in_bulk(path, layout, varied) if layout else None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    row_word = "line" if layout else "row"
    if cells is None:
        cells = _read_row_by_row(path, required, optional, row_word)
    return Sheet(cells, row_word, is_table=True, separator=layout.separator if layout else None)


def _read_in_bulk(path: Path, layout: tables.Layout, varied: Collection[str]) -> pd.DataFrame | None:
    """None for an irregular table, which the slower reader either understands or explains."""
    # One column too many shows surplus cells: pandas overlooks them in the first row of a chunk.
    kinds: dict[Hashable, Any] = dict.fromkeys(range(layout.width + 1), "S1")
    kinds |= {at: str if column in varied else "category" for column, at in layout.columns.items()}
    parts: dict[str, list[pd.Series]] = {column: [] for column in layout.columns}
    with path.open(encoding=layout.encoding, errors="replace") as file:
        if (lines := _count_lines(file)) is None:
            return None
        file.seek(0)
        for _ in range(layout.header_line - 1):
            file.readline()
        try:
            for chunk in pd.read_csv(
                file,
                sep=layout.separator,
                names=range(layout.width + 1),
                dtype=kinds,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=_ROWS_AT_ONCE,
            ):
                if (chunk[layout.width].to_numpy() != b"").any():
                    return None
                for column, at in layout.columns.items():
                    parts[column].append(per_value(chunk[at], _text))
        except pd.errors.ParserError:
            return None
    cells = pd.DataFrame({column: _joined(parts.pop(column)) for column in layout.columns})
    cells.index += layout.header_line
    if cells.index[-1] != lines:  # Some cell holds a line break.
        return None
    is_header = np.logical_and.reduce([cells[column] == cells[column].iloc[0] for column in cells])
    return cells[~is_header] if is_header[1:].any() else cells.iloc[1:]


def _count_lines(file: TextIO) -> int | None:
    """None if there is a NUL, at which pandas would silently end its cell."""
    count, last = 0, "\n"
    while block := file.read(1 << 20):
        if "\0" in block:
            return None
        count, last = count + block.count("\n"), block[-1]
    return count + (last != "\n")


def _joined(parts: list[pd.Series]) -> pd.Series:
    if isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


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


def _read_parquet(
    path: Path, required: tables.Columns, optional: tables.Columns, varied: Collection[str]
) -> pd.DataFrame:
    wanted = {**required, **optional}
    try:
        file = pyarrow.parquet.ParquetFile(path)
        table = pd.DataFrame(index=range(file.metadata.num_rows))
        for column, aliases in wanted.items():
            for key in _keys_named(file.schema_arrow.names, [column, *aliases]):
                values = file.read([key]).column(0).to_pandas()
                if isinstance(values.dtype, pd.CategoricalDtype):
                    values = values.astype(object)
                table[key] = values if column in varied else _text(values).astype("category")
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
                values = values.astype(object).where(values.notna(), table[key].astype(object))
            cells[column] = values if pd.api.types.is_float_dtype(values) else per_value(values, _text)
        elif column in required and len(table):
            raise UsageError(f"{path} has no column named {column}. It needs {', '.join(required)}.")
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


def _keys_named(keys: Iterable[str], spellings: list[str]) -> list[str]:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]+", "", name.casefold())

    return list(dict.fromkeys(key for spelling in spellings for key in keys if plain(key) == plain(spelling)))


def _text(values: pd.Series) -> pd.Series:
    if values.dtype.kind in "biuf":
        values = values.astype(str)
    elif not isinstance(values.dtype, pd.StringDtype):
        texts = values.astype(object).where(values.notna(), "")
        values = pd.Series([storable(str(value).strip("\0")) for value in texts], index=values.index, dtype=str)
    values = values.fillna("").str.strip()
    if (is_unusual := values.str.contains("[^ -~]")).any():
        values[is_unusual] = values[is_unusual].map(_cleaned)
    return values


def _cleaned(text: str) -> str:
    return trimmed(unicodedata.normalize("NFC", _COLOUR_CODE.sub("", text).strip("\0")))
