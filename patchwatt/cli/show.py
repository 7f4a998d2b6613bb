"""`show`, and how one CVE or comparison reads on a terminal: the outcome, then what it rests on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import Format, FormatOption
from patchwatt.cli.output import ABSENT, Facts, Rows, figure, print_table, say, say_wrapped, write_json
from patchwatt.cli.results import print_verdicts
from patchwatt.formats import lines_of

if TYPE_CHECKING:
    pass

HIT_COLUMNS = ("name", "hits", "code_hits", "selected", "reason")
MOST_COLD_ROWS = 3
_PART = "changed functions without callees"

_TESTS = "* p < 0.05, uncorrected: a t-test if both sides look normal, else Wilcoxon's. Both need n >= 3."


def show(
    name: Annotated[str, typer.Argument(metavar="CVE", help="A CVE id, or the name of a comparison.")],
    form: FormatOption = Format.TABLE,
) -> None:
    """Show one CVE's outcome and the evidence for it."""
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.evidence import look_up

    with open_context(load_settings()) as context:
        print_evidence(look_up(context, name), form)


def print_evidence(facts: Facts, form: Format, *, with_counts: bool = True) -> None:
    from patchwatt.provenance import provenance

    if form is Format.JSON:
        write_json(facts)
        return
    if form is Format.CSV:
        print_verdicts(facts["verdicts"], form)
        return
    say(f"{facts['name']}: {facts['outcome'] or 'not asked for'}" + (f" ({facts['title']})" if facts["title"] else ""))
    if facts["reason"]:
        say(*(f"  {line}" for line in lines_of(facts["reason"])))
    if with_counts and facts["benchmarks"]:
        say()
        print_counts(facts["benchmarks"])
    if facts["verdicts"]:
        say()
        print_verdicts(facts["verdicts"], form)
    print_counter_tables(facts["counters"])
    say()
    for label, value in provenance(facts):
        say(f"{label + ':':<14}{value}")


def print_counts(benchmarks: Rows) -> None:
    """The prefilter's result, and the instruction cost."""
    cold = [row["name"] for row in benchmarks if _is_cold(row)]
    if len(cold) <= MOST_COLD_ROWS:
        cold = []
    say("Executions in one run: of the changed lines (hits) and of the changed machine code, counted emulated")
    if rows := [row for row in benchmarks if row["name"] not in cold]:
        print_table(rows, HIT_COLUMNS)
    if cold:
        say_wrapped(f"No execution in {len(cold)} benchmarks: {', '.join(cold)}.")
    print_instructions(benchmarks)


def _is_cold(row: Facts) -> bool:
    return row["hits"] == 0 and not row["code_hits"] and not row["selected"]


def print_instructions(benchmarks: Rows) -> None:
    costs = [row["instructions"] for row in benchmarks if row["instructions"]]
    if lines := [_instructions_line(cost) for cost in costs if not cost["problem"]]:
        say(f"\nKernel instructions added per unit of work, emulated from {costs[0]['states']} start states (not time)")
        print_table(lines, list(lines[0]), right=["whole kernel", "spread", "out of", _PART])
    for cost in costs:
        if cost["problem"]:
            say(f"Instructions of {cost['benchmark']}: not counted: {cost['problem']}")


def _instructions_line(cost: Facts) -> dict[str, str | None]:
    changed, whole = cost["changed"], cost["whole"]
    return {
        "benchmark": cost["benchmark"],
        "per": cost["unit"],
        "whole kernel": _signed(whole["difference"]),
        "spread": _signed(whole["spread"]).removeprefix("+"),
        "out of": f"{whole['pre']:,.0f}",
        "verdict": whole["verdict"],
        _PART: changed and _over_states(changed),
        "most in": ", ".join(f"{each['name']} {_signed(each['added']['mean'])}" for each in cost["functions"][:2]),
    }


def _over_states(added: Facts) -> str:
    from patchwatt.instructions.steadiness import is_unsteady

    mean, low, high = (_signed(added[key]) for key in ("mean", "low", "high"))
    return f"{'unsteady ' * is_unsteady(**added)}{mean} ({low}..{high})"


def _signed(count: float) -> str:
    """A fix that runs once in fifty units of work does not cost 0.0."""
    return f"{count:+z,.{1 if abs(count) >= 1 or not count else 2 if abs(count) >= 0.1 else 3}f}"


def print_counter_tables(tables: Rows) -> None:
    for table in tables:
        say(f"\nCounters of {table['comparison']}, {table['benchmark']}, per unit of work, {table['setting']}")
        print_events(table["events"], with_legend=table is tables[-1])


def print_events(events: Rows, *, with_legend: bool = True) -> None:
    lines = [_event_line(row) for row in events]
    print_table(lines, list(lines[0]), right=["pre", "post", "change %", "SEM", "n", "p", "paper %"])
    if with_legend:
        say_wrapped(_TESTS)


def _event_line(row: Facts) -> dict[str, str | None]:
    p = row["p_value"]
    return {
        "event": row["event"],
        "pre": f"{row['pre']:.5g}",
        "post": f"{row['post']:.5g}",
        "change %": figure(row["change_pct"], "+.2f"),
        "SEM": figure(row["sem_pct"], ".2f"),
        "n": str(row["n_pre"]) if row["n_pre"] == row["n_post"] else f"{row['n_pre']}+{row['n_post']}",
        "test": row["test"],
        "p": ABSENT if p is None else "*" * row["significant"] + ("<.001" if p < 0.001 else f"{p:.3f}"),
    } | ({"paper %": figure(row["published_pct"], "+g")} if "published_pct" in row else {})
