"""What the command line and the dashboard write alike."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TextIO

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], file: TextIO | None = None) -> None:
    # Before Python 3.11.9, a carriage return is quoted only if lines end in one. Unquoted, it starts a row.
    target = file or sys.stdout
    writer = csv.writer(SimpleNamespace(write=lambda line: target.write(f"{line[:-2]}\n")), lineterminator="\r\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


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
