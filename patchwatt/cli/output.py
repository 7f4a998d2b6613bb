"""Results on standard output, as a table, JSON or CSV. Outside text stays text in all three."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from patchwatt.cli.options import Format
from patchwatt.formats import as_json, lines_of, one_line, printable
from patchwatt.formats import duration as duration
from patchwatt.formats import write_csv as write_csv

if TYPE_CHECKING:
    pass

Facts = Mapping[str, Any]
Rows = Sequence[Facts]

ABSENT = "-"
_WIDTH_IN_A_PIPE = 160


def say(*lines: str) -> None:
    """Each argument is one line, whatever it quotes. A newline at either end of it gives an empty line."""
    print("\n".join(map(_spaced, lines)))


def _spaced(line: str) -> str:
    return "\n" * line.startswith("\n") + printable(line.strip("\n")) + "\n" * line.endswith("\n")


def say_wrapped(text: str, width: int = 100) -> None:
    say(*textwrap.wrap(one_line(text), width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False))


def figure(value: float | None, form: str) -> str:
    return ABSENT if value is None else format(value, form)


def tell(*lines: str) -> None:
    """For the person, not for the pipe."""
    print("\n".join(map(_spaced, lines)), file=sys.stderr)


def write_json(value: object, file: TextIO | None = None) -> None:
    print(as_json(value, indent=2), file=file)


def print_table(rows: Rows, columns: Sequence[str], *, right: Sequence[str] = ()) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        numeric = column in right or any(type(row[column]) in (int, float) for row in rows)
        table.add_column(column.replace("_", " "), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_table_cell(row[column], column) for column in columns))
    width = None if sys.stdout.isatty() else _WIDTH_IN_A_PIPE
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as captured:
        console.print(table)
    say(*(line.rstrip() for line in captured.get().splitlines()))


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


def _table_cell(value: object, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    if value is None or value == "":
        return ABSENT
    return "\n".join(lines_of(str(value))) if column == "reason" else one_line(str(value))
