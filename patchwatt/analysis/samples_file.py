"""Reads a samples file: the one that `export` writes, or one that a person made."""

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
_TRUE = ["", "true", "t", "yes", "y", "1", "1.0"]
_FALSE = ["false", "f", "no", "n", "0", "0.0"]
_ABSENT = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "\N{EN DASH}", "\N{EM DASH}"]


def read_samples(path: Path) -> pd.DataFrame:
    """The valid samples, with every one of COLUMNS; what the file lacks is NA. Raises UsageError, naming the row."""
    reader = _Reader(path, read_sheet(path, _REQUIRED, _OPTIONAL))
    reader.drop_other_rows()
    columns = {
        "comparison": reader.names("comparison"),
        "benchmark": reader.names("benchmark"),
        "side": reader.sides(),
        "boot": reader.labels("boot"),
        "block": reader.labels("block"),
        "setting": reader.names("setting"),
        **reader.numbers(),
    }
    return pd.DataFrame(columns)[COLUMNS].reset_index(drop=True)


class _Reader:
    def __init__(self, path: Path, sheet: Sheet) -> None:
        self._path = path
        self._sheet = sheet
        # Positions, not row numbers, label the cells: two sheets of a workbook repeat their row numbers.
        self._cells = sheet.cells.reset_index(drop=True)

    def drop_other_rows(self) -> None:
        """Empty rows, comments and invalid runs."""
        is_filled = self._cells.ne("") & self._cells.notna()
        is_comment = pd.Series(False, index=self._cells.index)
        if self._sheet.is_table:
            has_no_side = ~self._text("side").str.lower().isin(_SIDES)
            for column in self._cells:
                is_comment |= has_no_side & self._cells[column].str.startswith("#")
            is_comment &= is_filled.sum(axis="columns") < len(_REQUIRED)
        self._cells = self._cells[is_filled.any(axis="columns") & ~is_comment]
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
        return labels.mask(labels.str.lower().isin(_ABSENT))

    def sides(self) -> pd.Series:
        words = self._text("side").str.lower()
        self._refuse(~words.isin(_SIDES), "side", "Write pre or post (or before or after).")
        return words.map(_SIDES).astype("string")

    def numbers(self) -> dict[str, pd.Series]:
        typed = {name: self._cells[name] for name in _UNITS if pd.api.types.is_float_dtype(self._cells.get(name))}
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

    def _number_text(self, column: str) -> pd.Series:
        cells = self._text(column).str.removeprefix("'")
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
        position = int(is_bad.idxmax())
        value = self._text(column)[position]
        others = int(is_bad.sum()) - 1
        raise UsageError(
            f"{self._path}, {self._sheet.row_word} {self._sheet.cells.index[position]}: "
            f"{column} is {repr(value[:60]) if value else 'empty'}. {cure}"
            + (f" The same goes for {others} more." if others else "")
        )
