"""Columns of numbers as people write them: with a decimal point or comma, and with or without thousands marks."""

import pandas as pd

_OTHER_MARK = {".": ",", ",": "."}
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_PLAIN = rf"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_SPACE = "[ '\N{RIGHT SINGLE QUOTATION MARK}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]"


class NumberColumn:
    """Text cells, sorted by what their points and commas can mean.

    pandas must be told the marks, and then reads 10.5 as 105 in a file of decimal commas.
    """

    def __init__(self, cells: pd.Series, is_count: bool = False) -> None:
        self._cells = _without_spaced_thousands(cells)
        self._is_count = is_count
        self._decimal: dict[str, pd.Series] = {}
        self._thousands: dict[str, pd.Series] = {}
        for mark, other in _OTHER_MARK.items():
            marked = self._cells[self._cells.str.contains(mark, regex=False)]
            whole = rf"(?:[0-9]*|{_grouped(other)})"
            self._decimal[mark] = marked.str.fullmatch(rf"[+-]?{whole}[{mark}][0-9]*{_EXPONENT}")
            self._thousands[mark] = marked.str.fullmatch(rf"[+-]?{_grouped(mark)}(?:[{other}][0-9]*)?")
        self.decimal_marks = {mark for mark in _OTHER_MARK if (self._decimal[mark] & ~self._thousands[mark]).any()}
        """The marks that some cell can only be using as its decimal mark."""

    def read(self, marks_in_file: set[str]) -> tuple[pd.Series, pd.Index]:
        """The numbers (NaN for other text), and the labels of the cells such as 1,234 that nothing decides."""
        cells, ambiguous = self._cells, self._cells.index[:0]
        for mark in _OTHER_MARK:
            decimal, thousands = self._decimal[mark], self._thousands[mark]
            open_cells = decimal & thousands
            means_thousands = self._means_thousands(mark, marks_in_file) if open_cells.any() else False
            if means_thousands is None:
                ambiguous = ambiguous.union(open_cells.index[open_cells])
            grouped = thousands if means_thousands else thousands & ~decimal
            if grouped.any():
                cells = cells.mask(cells.index.isin(grouped.index[grouped]), cells.str.replace(mark, "", regex=False))
        cells = cells.str.replace(",", ".", regex=False)
        plain = cells.where(cells.str.fullmatch(_PLAIN)).str.removeprefix("+")
        return plain.astype("float64[pyarrow]").astype(float), ambiguous

    def _means_thousands(self, mark: str, marks_in_file: set[str]) -> bool | None:
        """What the mark in a cell such as 1,234 means, going by its column and then by its file."""
        decimal, thousands = self._decimal[mark], self._thousands[mark]
        shows_thousands, shows_decimal = bool((thousands & ~decimal).any()), mark in self.decimal_marks
        if shows_thousands or shows_decimal:
            return None if shows_thousands and shows_decimal else shows_thousands
        if marks_in_file == {mark}:
            return False
        if self._is_count and mark not in marks_in_file:
            return True
        # If all cells look alike, the other reading is a common factor, which changes no verdict.
        return False if (decimal & thousands).sum() == (self._cells != "").sum() else None


def _grouped(mark: str) -> str:
    return rf"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+"


def _without_spaced_thousands(cells: pd.Series) -> pd.Series:
    is_spaced = cells.str.fullmatch(rf"[+-]?[0-9]{{1,3}}(?:{_SPACE}[0-9]{{3}})+(?:[.,][0-9]*)?")
    return cells.mask(is_spaced, cells.str.replace(_SPACE, "", regex=True)) if is_spaced.any() else cells
