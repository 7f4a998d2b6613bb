"""Reads a samples file: the one that `export` writes, or one that a person made."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from patchwatt.analysis.columns import SAMPLE_COLUMNS
from patchwatt.analysis.design import FIXED, Design
from patchwatt.analysis.number_column import NumberColumn
from patchwatt.analysis.sheet import Sheet, read_sheet
from patchwatt.errors import UsageError

_REQUIRED = {
    "comparison": (),
    "benchmark": (),
    "side": (),
    "seconds": ("seconds (s)", "time (s)", "runtime (s)", "duration (s)"),
}
_OPTIONAL = {column: () for column in (*SAMPLE_COLUMNS, "valid") if column not in _REQUIRED} | {
    "joules": ("joules (J)", "energy (J)")
}

_UNITS = {"seconds": "s|secs?|seconds?", "joules": "J|joules?", "work": "ops"}
_LARGEST = 1e30  # Squares of ratios of such numbers are still finite.
_RANGE = f"{1 / _LARGEST:g} and {_LARGEST:g}"
_SIDES = {"pre": "pre", "before": "pre", "post": "post", "after": "post"}
_REMARK = r"(?i)#|```|(?:grand )?totals?:?$|(?:sum|mean|average):?$"
_UNIT_CELL = r"[(\[]?[^0-9]{1,8}[)\]]?"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_TRUE = ["true", "t", "yes", "y", "1", "1.0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0"]
_ABSENT = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "\N{EN DASH}", "\N{EM DASH}"]


def read_samples(path: Path) -> pd.DataFrame:
    """The valid samples, with all SAMPLE_COLUMNS; what the file lacks is NA. Raises UsageError, naming the row."""
    reader = _Reader(path, read_sheet(path, _REQUIRED, _OPTIONAL))
    reader.drop_other_rows()
    columns = {
        "comparison": reader.names("comparison"),
        "benchmark": _one_spelling(reader.names("benchmark")),
        "side": reader.sides(),
        **{column: reader.labels(column) for column in ("boot", "block", "layout")},
        **{column: reader.names(column) for column in ("setting", "machine", "family")},
        "design": reader.designs(),
        "control": reader.flags("control", default=False),
        **reader.numbers(),
    }
    return pd.DataFrame(columns)[list(SAMPLE_COLUMNS)].reset_index(drop=True)


def _one_spelling(names: pd.Series) -> pd.Series:
    """`SOCK` among rows of `sock` is the same benchmark. The commonest spelling wins."""
    keys = {
        name: unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        for name in names.value_counts().keys().tolist()
    }
    commonest = {key: name for name, key in reversed(keys.items())}
    return names.replace({name: commonest[key] for name, key in keys.items() if commonest[key] != name})


class _Reader:
    def __init__(self, path: Path, sheet: Sheet) -> None:
        self._path = path
        self._sheet = sheet
        # Positions, not row numbers, label the cells: two sheets of a workbook repeat their row numbers.
        self._cells = sheet.cells.reset_index(drop=True)

    def drop_other_rows(self) -> None:
        """Empty rows, remarks and invalid runs."""
        is_filled = self._cells.ne("") & self._cells.notna()
        self._cells = self._cells[is_filled.any(axis="columns")]
        if self._sheet.is_table:
            self._cells = self._cells.drop(index=self._remarks())
        self._cells = self._cells[self.flags("valid", default=True)]
        if self._cells.empty:
            raise UsageError(f"{self._path} holds no valid sample. It needs one row for each run.")

    def names(self, column: str) -> pd.Series:
        names = self._text(column)
        if column in _REQUIRED:
            self._refuse(names == "", column, "Fill it in on every row, or remove the row if it is not a run.")
        if self._sheet.is_table:  # `export` keeps spreadsheets from taking such a name for a formula.
            names = names.mask(names.str.match("'[-=+@]"), names.str.removeprefix("'"))
        return names.mask(names == "").astype("string")

    def labels(self, column: str) -> pd.Series:
        labels = self.names(column)
        is_whole = labels.str.fullmatch(r"[0-9]+\.0", na=False)  # A spreadsheet may write block 1 as 1.0.
        return labels.mask(is_whole, labels.str.removesuffix(".0")).mask(labels.str.lower().isin(_ABSENT))

    def flags(self, column: str, default: bool) -> pd.Series:
        words = self._text(column).str.lower()
        self._refuse(~words.isin(["", *_TRUE, *_FALSE]), column, "Write true or false.")
        return ~words.isin(_FALSE) if default else words.isin(_TRUE)

    def designs(self) -> pd.Series:
        words = self._text("design").str.lower()
        designs = {word: FIXED if word in _ABSENT else Design.named(word) for word in words.unique()}
        names = words.map({word: design and design.name for word, design in designs.items()})
        self._refuse(names.isna(), "design", "Write fixed, or sequential with the floor and cap: sequential 6-138.")
        return names.astype("string")

    def sides(self) -> pd.Series:
        words = self._text("side").str.lower()
        self._refuse(~words.isin(_SIDES), "side", "Write pre or post (or before or after).")
        return words.map(_SIDES).astype("string")

    def numbers(self) -> dict[str, pd.Series]:
        floats = self._cells.select_dtypes("number")
        typed = {name: floats[name] for name in _UNITS if name in floats}
        texts = {name: self._number_text(name) for name in _UNITS if name not in typed}
        written = {name: NumberColumn(cells, is_count=name == "work") for name, cells in texts.items()}
        marks = {mark for column in written.values() for mark in column.decimal_marks}
        if not marks and self._sheet.separator != ";":  # Semicolons go with decimal commas.
            marks = {"."}
        for name, column in written.items():
            typed[name], ambiguous = column.read(marks)
            self._refuse(
                pd.Series(self._cells.index.isin(ambiguous), index=self._cells.index),
                name,
                "That is ambiguous: its mark may set off decimals or thousands. "
                "Write the column with one decimal mark and no thousands marks.",
            )
            self._refuse(typed[name].isna() & (texts[name] != ""), name, "Write a finite number, such as 10.25.")
        for name, values in typed.items():
            is_bad = (values <= 0) | np.isinf(values)
            if name in _REQUIRED:
                self._refuse(is_bad | values.isna(), name, "It must be a finite number above 0; or remove the row.")
            self._refuse(is_bad, name, "It must be a finite number above 0; leave it empty if it was not measured.")
            self._refuse((values < 1 / _LARGEST) | (values > _LARGEST), name, f"It must lie between {_RANGE}.")
        return {name: values.astype("Float64") for name, values in typed.items()}

    def _remarks(self) -> pd.Index:
        """Comments, code fences, totals and a row of units. None of them has a side."""
        has_side = self._text("side").str.lower().isin(_SIDES)
        rows = self._cells[~has_side]
        is_remark = (self._text("side")[~has_side] == "") & self._text("seconds")[~has_side].str.fullmatch(_UNIT_CELL)
        is_sparse = rows.reindex(columns=list(_REQUIRED), fill_value="").eq("").any(axis="columns")
        for column in rows:
            is_remark |= is_sparse & rows[column].str.match(_REMARK)
        return rows.index[is_remark]

    def _number_text(self, column: str) -> pd.Series:
        cells = self._text(column).str.removeprefix("'")
        if cells.str.contains("[^ -~]").any():
            cells = cells.str.translate(_FULL_WIDTH)
        if cells.str.contains("[a-zA-Z]$").any():
            cells = cells.str.replace(rf"(?i)([0-9]) ?(?:{_UNITS[column]})$", r"\1", regex=True)
        return cells.mask(cells.str.lower().isin(_ABSENT), "")

    def _text(self, column: str) -> pd.Series:
        if column not in self._cells:
            return pd.Series("", index=self._cells.index, dtype=str)
        return self._cells[column].astype(str).fillna("")

    def _refuse(self, is_bad: pd.Series, column: str, cure: str) -> None:
        if not is_bad.any():
            return
        position = is_bad.index[is_bad][0]
        value = self._text(column)[position]
        others = int(is_bad.sum()) - 1
        raise UsageError(
            f"{self._path}, {self._sheet.row_word} {self._sheet.cells.index[position]}: "
            f"{column} is {repr(value[:60]) if value else 'empty'}. {cure}"
            + (f" The same goes for {others} more." if others else "")
        )
