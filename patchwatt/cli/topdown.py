"""`topdown`: the tree of nodes, then the events behind it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import Benchmarks, Format, FormatOption
from patchwatt.cli.output import figure, print_table, say, say_wrapped, tell, write_csv, write_json
from patchwatt.cli.show import print_events
from patchwatt.errors import UsageError

if TYPE_CHECKING:
    from patchwatt.study.topdown import NodeChange, TopDown

CSV_COLUMNS = (
    *("comparison", "benchmark", "node", "under", "level", "pre_pct", "post_pct", "change_pct", "ppp_pct", "clock"),
    *("clock_change_pct", "significant_events", "note", "formulas", "smt", "setting", "warnings"),
)
_LEGEND = (
    "pre, post: the share of slots or cycles. change: post over pre. PPP: that ratio over the clock's, as by Huerta "
    "and Lilja. Shares are per cycle already, so PPP falls when a run merely takes more cycles."
)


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
    from patchwatt.counters.events import spelled_for_perf
    from patchwatt.counters.stat_file import read_runs
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.topdown import of_files, of_stored
    from patchwatt.study.formulas import read_table, skylake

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


def print_top_down(results: Sequence[TopDown], form: Format) -> None:
    if form is Format.JSON:
        write_json(results)
    elif form is Format.CSV:
        write_csv((vars(result) | vars(node) for result in results for node in result.nodes), CSV_COLUMNS)
    else:
        for result in results:
            _print_one(result, is_last=result is results[-1])
        say_wrapped(_LEGEND)


def _print_one(result: TopDown, *, is_last: bool) -> None:
    say(", ".join(filter(None, (result.comparison, result.benchmark, result.setting))))
    say(f"Formulas: {result.formulas}, SMT {'on' if result.smt else 'off'}\n")
    notes = list(dict.fromkeys(node.note for node in result.nodes if node.note))
    lines = [_line(node, notes) for node in result.nodes]
    print_table(lines, list(lines[0]), right=list(lines[0])[1:])
    for text in [*(f"[{number}] {note}" for number, note in enumerate(notes, 1)), *result.warnings]:
        say_wrapped(text)
    say("\nEvents" + ", per unit of work" * bool(result.benchmark))
    print_events(result.events, with_legend=is_last)
    if not is_last:
        say()


def _line(node: NodeChange, notes: list[str]) -> dict[str, str]:
    mark = f" [{notes.index(node.note) + 1}]" if node.note else ""
    return {
        "node": "  " * (node.level - 1) + node.node + mark,
        "pre %": figure(node.pre_pct, ".2f"),
        "post %": figure(node.post_pct, ".2f"),
        "change %": figure(node.change_pct, "+z.2f"),
        "PPP %": figure(node.ppp_pct, "+z.2f"),
        "clock %": figure(node.clock_change_pct, "+z.2f"),
    }
