"""`topdown`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from patchwatt.cli.options import Benchmarks, Format, FormatOption


class Smt(StrEnum):
    ON = "on"
    OFF = "off"


def topdown(
    pre: Annotated[
        str | None, typer.Argument(metavar="PRE", help="A perf stat file. Alone: a CVE or comparison with counters.")
    ] = None,
    post: Annotated[Path | None, typer.Argument(metavar="POST", help="The perf stat file after the change.")] = None,
    smt: Annotated[
        Smt | None, typer.Option(case_sensitive=False, help="Whether threads shared cores. Default: by the events.")
    ] = None,
    formulas: Annotated[Path | None, typer.Option(metavar="FILE", help="The formulas of a CPU but Skylake.")] = None,
    benchmarks: Benchmarks = None,
    events: Annotated[bool, typer.Option("--events", help="Print the events to count, for perf stat -e.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show where the CPU's pipeline slots go before and after a change."""
    from patchwatt.cli.output import say, tell
    from patchwatt.cli.topdown_view import print_top_down
    from patchwatt.counters.events import spelled_for_perf
    from patchwatt.counters.runs_file import read_runs
    from patchwatt.errors import UsageError
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.topdown import of_files, of_stored
    from patchwatt.topdown.formulas import read_table, skylake

    table, is_on = read_table(formulas) if formulas else skylake(), None if smt is None else smt is Smt.ON
    if events:
        names = table.events(bool(is_on))
        if not formulas:
            tell("These codes hold for Skylake to Comet Lake. On another CPU they count other things.")
        say(",".join(names if formulas else (spelled_for_perf(name, guest_only=False) for name in names)))
    elif pre and post:
        if benchmarks:
            raise UsageError("--benchmark picks among stored counters. Two files hold one workload.")
        print_top_down([of_files({"pre": read_runs(Path(pre)), "post": read_runs(post)}, table, is_on)], form)
    elif not pre or Path(pre).is_file():
        raise UsageError("Give two perf stat files, PRE and POST, or the name of a CVE or comparison.")
    else:
        with open_context(load_settings()) as context:
            print_top_down(of_stored(context.db, pre, benchmarks or [], table, is_on), form)
