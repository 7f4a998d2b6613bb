"""Options that several commands share. Each overrides the setting of the same meaning."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from patchwatt.errors import UsageError


class Command(TyperCommand):
    """Refuses an option that takes one value and is given two. The parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, in_order = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(in_order).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise UsageError(f"{max(option.opts, key=len)} takes one value, but was given {times} times.")
        return super().parse_args(ctx, args)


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
    list[str] | None,
    typer.Option(metavar="NAME|FILE", help="The kernel config: small, paper, or a file. More files merge in order."),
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
