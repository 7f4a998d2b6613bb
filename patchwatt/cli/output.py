"""Results on standard output, as a table, JSON or CSV. Outside text stays text in all three."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from patchwatt.cli.options import Format

Facts = Mapping[str, Any]
Rows = Sequence[Facts]

ABSENT = "-"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_WIDTH_IN_A_PIPE = 160


def printable(text: str) -> str:
    """Without the control characters by which a commit subject or a console could steer the terminal."""
    return _CONTROL.sub("", text)


def say(text: str = "") -> None:
    print(printable(text))


def tell(text: str) -> None:
    """For the person, not for the pipe."""
    print(printable(text), file=sys.stderr)


def write_json(value: object, file: TextIO | None = None) -> None:
    print(json.dumps(value, indent=2, default=str, allow_nan=False), file=file)


def write_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], file: TextIO | None = None) -> None:
    writer = csv.writer(file or sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


def print_table(rows: Rows, columns: Sequence[str], *, right: Sequence[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        numeric = column in right or any(type(row[column]) in (int, float) for row in rows)
        table.add_column(column.replace("_", " "), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_table_cell(row[column]) for column in columns))
    width = None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_rows(rows: Rows, columns: Sequence[str], form: Format, *, empty: str = "Nothing to show.") -> None:
    """JSON has every key of the rows; the other two have the columns."""
    if form is Format.JSON:
        write_json(rows)
    elif form is Format.CSV:
        write_csv(rows, columns)
    elif rows:
        print_table(rows, columns)
    else:
        tell(empty)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def _csv_cell(value: object) -> object:
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value


def _table_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return ABSENT if value is None or value == "" else printable(str(value))
