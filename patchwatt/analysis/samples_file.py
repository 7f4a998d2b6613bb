"""Reads a samples file: the one that `export` writes, or one that a person made."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from patchwatt.analysis.number_column import NumberColumn
from patchwatt.analysis.sheet import Sheet, read_sheet
from patchwatt.errors import UsageError

_REQUIRED = {
    "comparison": (),
    "benchmark": (),
    "side": (),
    "seconds": ("seconds (s)", "time (s)", "runtime (s)", "duration (s)"),
}
_OPTIONAL = {"joules": ("joules (J)", "energy (J)"), "boot": (), "block": (), "setting": (), "work": (), "valid": ()}
COLUMNS = ["comparison", "benchmark", "side", "seconds", "joules", "boot", "block", "setting", "work"]

_UNITS = {"seconds": "s|secs?|seconds?", "joules": "J|joules?", "work": "ops"}
_SIDES = {"pre": "pre", "before": "pre", "post": "post", "after": "post"}
_REMARK = r"(?i)#|```|(?:grand )?totals?:?$|(?:sum|mean|average):?$"
_UNIT_CELL = r"[(\[]?[^0-9]{1,8}[)\]]?"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_TRUE = ["", "true", "t", "yes", "y", "1", "1.0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0"]
_ABSENT = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "\N{EN DASH}", "\N{EM DASH}"]


def read_samples(path: Path) -> pd.DataFrame:
    """The valid samples, with every one of COLUMNS; what the file lacks is NA. Raises UsageError, naming the row."""
    reader = _Reader(path, read_sheet(path, _REQUIRED, _OPTIONAL))
    reader.drop_other_rows()
    columns = {
        "comparison": reader.names("comparison"),
        "benchmark": _one_spelling(reader.names("benchmark")),
        "side": reader.sides(),
        "boot": reader.labels("boot"),
        "block": reader.labels("block"),
        "setting": reader.names("setting"),
        **reader.numbers(),
    }
    return pd.DataFrame(columns)[COLUMNS].reset_index(drop=True)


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
        valid = self._text("valid").str.lower()
        self._refuse(~valid.isin(_TRUE + _FALSE), "valid", "Write true or false.")
        self._cells = self._cells[valid.isin(_TRUE)]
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
