"""Options that several commands share. Each overrides the setting of the same meaning."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the result.")]
Tree = Annotated[
    str | None, typer.Option(metavar="DIR", help="A kernel clone or URL. Default: the `repository` setting.")
]
Branch = Annotated[str | None, typer.Option(metavar="NAME", help="mainline, or a stable branch such as 6.1.y.")]
Config = Annotated[
    str | None, typer.Option(metavar="NAME|FILE", help="The kernel config: small, paper, or a file of your own.")
]
Benchmarks = Annotated[
    list[str] | None, typer.Option("--benchmark", metavar="NAME", help="Only this benchmark. May be repeated.")
]
Workloads = Annotated[
    list[Path] | None, typer.Option("--workload", metavar="FILE", help="A benchmark of your own. May be repeated.")
]
Pairs = Annotated[int | None, typer.Option(metavar="N", help="The fewest pairs of boots to measure, at least 5.")]
Runs = Annotated[
    int | None, typer.Option(metavar="N", help="Exactly so many runs a side, each freshly booted, as in the paper.")
]
Threshold = Annotated[
    int | None, typer.Option(metavar="N", help="Hits in a run from which a benchmark counts as exercising a fix.")
]
Method = Annotated[
    str | None, typer.Option(metavar="plugin|gdb", help="How to count: plugin, or gdb breakpoints as in the paper.")
]
Exhaustive = Annotated[bool, typer.Option("--exhaustive", help="Build and boot every pair, as the paper does.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Leave the work to the stack and return at once.")]
