"""Results on standard output, as a table, JSON or CSV. Outside text stays text in all three."""

import json
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from patchwatt.cli.options import Format
from patchwatt.formats import duration as duration
from patchwatt.formats import write_csv as write_csv

Facts = Mapping[str, Any]
Rows = Sequence[Facts]

ABSENT = "-"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIDTH_IN_A_PIPE = 160


def printable(text: str) -> str:
    """Without the control characters by which a commit subject or a console could steer the terminal."""
    return _CONTROL.sub("", text)


def say(text: str = "") -> None:
    print(printable(text))


def say_wrapped(text: str, width: int = 100) -> None:
    say(textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False))


def figure(value: float | None, form: str) -> str:
    return ABSENT if value is None else format(value, form)


def tell(text: str) -> None:
    """For the person, not for the pipe."""
    print(printable(text), file=sys.stderr)


def write_json(value: object, file: TextIO | None = None) -> None:
    print(json.dumps(value, indent=2, default=str, allow_nan=False), file=file)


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


def _table_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    return ABSENT if value is None or value == "" else printable(str(value))
