"""The wanted columns of a CSV, TSV, xlsx, JSON or Parquet file as one frame, before any cell is interpreted."""

import json
import re
import unicodedata
from array import array
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from patchwatt import tables
from patchwatt.errors import UsageError
from patchwatt.text import decode, storable, trimmed

_JSON_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_SPACES = re.compile(r"\s*")
_ROWS_AT_ONCE = 1000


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
            head = file.peek()
            if head.startswith(b"PAR1"):
                return Sheet(_read_parquet(path, required, optional, varied), "row")
            is_workbook = head.startswith(tables.WORKBOOK_START)
            if not is_workbook and (path.suffix.lower() == ".json" or _JSON_START.match(decode(head, path))):
                return Sheet(_pick(_read_json(decode(file.read(), path), path), path, required, optional), "object")
            with tables.open_tables(file, str(path), required, optional) as found:
                cells = _read_cells(found, path, varied)
            return Sheet(cells, "row" if is_workbook else "line", is_table=True, separator=found[0].separator)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _read_cells(found: list[tables.Table], path: Path, varied: Collection[str]) -> pd.DataFrame:
    """In batches, since a cell takes several times the memory in Python that it takes in Arrow."""
    parts: dict[str, list[pyarrow.Array]] = {column: [] for table in found for column in table.columns}
    numbers = array("q")
    for table in found:
        lines, width = table.lines(), len(table.header)
        while batch := list(islice(lines, _ROWS_AT_ONCE)):
            for line, cells in batch:
                numbers.append(line)
                if len(cells) > width and table.separator and table.surplus(cells) and not cells[0].startswith("#"):
                    raise UsageError(
                        f"{path}, line {line}: there are more cells than headings. "
                        "Put quotes around a value that holds the separator, such as a decimal comma."
                    )
            for column, part in parts.items():
                at = table.columns.get(column)
                texts = pyarrow.array([""] * len(batch) if at is None else [cells[at] for _, cells in batch])
                part.append(texts if column in varied else texts.dictionary_encode())
    joined = ((column, pyarrow.chunked_array(parts.pop(column)).to_pandas()) for column in list(parts) if numbers)
    return pd.DataFrame({column: per_value(texts, _text) for column, texts in joined}).set_axis(np.array(numbers))


def _read_json(text: str, path: Path) -> pd.DataFrame:
    """A list of objects, a list under "samples", or one object a line. Numbers stay as they were written."""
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
            for key in tables.keys_named(file.schema_arrow.names, column, aliases):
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
        if keys := tables.keys_named(list(table.columns), column, aliases):
            values = table[keys[0]]
            for key in keys[1:]:
                values = values.astype(object).where(values.notna(), table[key].astype(object))
            cells[column] = values if pd.api.types.is_float_dtype(values) else per_value(values, _text)
        elif column in required and len(table):
            raise UsageError(f"{path} has no column named {column}. It needs {', '.join(required)}.")
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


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
