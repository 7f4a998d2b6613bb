"""`reproduce`: a repeated study's predicted machine time, and its results beside the published ones."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import Format, FormatOption, NoWait, Tree
from patchwatt.cli.output import duration, figure, print_table, say, say_wrapped, tell, write_csv, write_json
from patchwatt.cli.session import session
from patchwatt.errors import UsageError

if TYPE_CHECKING:
    from patchwatt.stages.beside_paper import BesidePaper, Figure
    from patchwatt.stages.reproduce import Part

CSV_COLUMNS = (
    *("subject", "kernel", "benchmark", "paper_benchmark", "metric", "machine", "overhead_pct", "sem_pct", "n"),
    *("significant", "verdict", "published_pct", "published_sem", "not_comparable"),
)


def reproduce(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="paper, or the shorter case-studies.")],
    tree: Tree = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Predict the machine time. Needs no network.")] = False,
    show: Annotated[bool, typer.Option("--show", help="Print the results so far, and start nothing.")] = False,
    no_wait: NoWait = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Repeat the paper's study, and put the results beside the published ones."""
    from patchwatt.cli.waiting import fail_if_infrastructure_did, is_served, wait_for
    from patchwatt.profiles import load_profile
    from patchwatt.settings import load_settings
    from patchwatt.stages.beside_paper import beside_paper
    from patchwatt.stages.durations import likely_mode
    from patchwatt.stages.reproduce import departures, parts_of, require_workers_with, submit_study

    if dry_run + show + no_wait > 1:
        raise UsageError("Give only one of --dry-run, --show and --no-wait.")
    chosen = load_profile(profile)
    settings = load_settings(profile=chosen.name, repository=tree)
    for key in departures(settings, chosen):
        tell(f"Warning: PATCHWATT_{key.upper()} departs from the profile.")
    with session(settings) as (context, display):
        if dry_run:
            return print_preview(parts_of(context, chosen), likely_mode(context), form)
        if not show and (no_wait or is_served(context)):
            require_workers_with(chosen, load_settings())
        ended = [] if show else wait_for(context, display, submit_study(context, chosen), wait=not no_wait)
        facts = beside_paper(context)
    swept = [row for row in facts.not_measured if chosen.sweep_ref and not row.subject.startswith("CVE-")]
    print_beside_paper(facts, form)
    return fail_if_infrastructure_did(
        [] if show else [*(row.outcome for row in ended), *(row.outcome for row in swept)]
    )


def print_preview(parts: Sequence[Part], mode: str, form: Format) -> None:
    least, most = sum(each.least_seconds for each in parts), sum(each.most_seconds for each in parts)
    if form is Format.JSON:
        return write_json({"mode": mode, "parts": list(map(vars, parts)), "least_seconds": least, "most_seconds": most})
    if form is Format.CSV:
        return write_csv([vars(each) | {"mode": mode} for each in parts], [*vars(parts[0]), "mode"])
    rows = [vars(each) | {"predicted": _span(each.least_seconds, each.most_seconds)} for each in parts]
    print_table(rows, ["part", "predicted", "basis"], right=["predicted"])
    say(f"\nPredicted machine time, {mode}: {_span(least, most)}.")
    if mode == "emulated":
        say("Emulated results are not comparable with the paper's. `patchwatt doctor` says what this machine lacks.")
    return None


def print_beside_paper(facts: BesidePaper, form: Format) -> None:
    if form is Format.JSON:
        return write_json(facts)
    if form is Format.CSV:
        return write_csv([*facts.cases, *facts.mitigations], CSV_COLUMNS)
    if not facts.has_results:
        return say("Nothing of the paper's study has been run here yet.")
    if funnel := facts.funnel:
        say(", ".join([f"CVEs of {funnel.versions}", f"{funnel.pending} pending", *funnel.machines]))
        print_table(funnel.steps, ["step", "cves", "published"])
        say()
    for machine in dict.fromkeys(row.machine for row in (*facts.cases, *facts.mitigations)):
        _print_cases([row for row in facts.cases if row.machine == machine])
        _print_mitigations([row for row in facts.mitigations if row.machine == machine])
    for outcome in dict.fromkeys(row.outcome for row in facts.not_measured):
        subjects = [row.subject for row in facts.not_measured if row.outcome == outcome]
        say_wrapped(f"Not measured, {outcome}: {'; '.join(subjects)}.")
    say_wrapped("Ours are means of each run's total, as in the paper. `patchwatt report` shows every figure.")
    return say_wrapped(f"Published: {facts.published_on}. {facts.source}.")


def _print_cases(rows: list[Figure]) -> None:
    lines = [
        {
            "CVE": row.subject,
            "benchmark": row.benchmark,
            "metric": row.metric,
            "ours %": figure(row.overhead_pct, "+.2f"),
            "SEM": figure(row.sem_pct, ".2f"),
            "n": row.n,
            "p < 0.05": row.significant,
            "paper %": figure(row.published_pct, "+g"),
            "its SEM": figure(row.published_sem, "g"),
            "not comparable": ", ".join(row.not_comparable),
        }
        for row in rows
    ]
    if lines:
        say(_heading("Case studies", rows))
        print_table(lines, list(lines[0]), right=["ours %", "SEM", "paper %", "its SEM"])
        say()


def _print_mitigations(rows: list[Figure]) -> None:
    """All 920 figures would fill many screens."""
    lines = []
    for option in dict.fromkeys(row.subject for row in rows):
        mine = [row for row in rows if row.subject == option]
        comparable = [row for row in mine if not row.not_comparable]
        gaps = [abs((row.overhead_pct or 0) - row.published_pct) for row in comparable if row.published_pct is not None]
        reasons = sorted({reason for row in mine for reason in row.not_comparable})
        lines.append(
            {
                "option": option,
                "comparable": len(comparable),
                "agree": sum(map(_agrees, comparable)) if comparable else None,
                "median gap": figure(median(gaps) if gaps else None, ".1f"),
                "not comparable": f"{len(mine) - len(comparable)}: {', '.join(reasons)}" if reasons else None,
            }
        )
    if lines:
        say(_heading("Mitigations", rows))
        print_table(lines, list(lines[0]), right=["agree", "median gap"])
        say("Figures agree if both are insignificant, or significant with one sign. The gap is in percentage points.\n")


def _heading(title: str, rows: list[Figure]) -> str:
    return f"{title}, {rows[0].machine}: {'; '.join(dict.fromkeys(row.kernel for row in rows))}"


def _agrees(row: Figure) -> bool:
    if row.published_pct is None:
        return not row.significant
    return bool(row.significant and (row.overhead_pct or 0) * row.published_pct >= 0)


def _span(least: int, most: int) -> str:
    return " to ".join(dict.fromkeys((duration(least), duration(most))))
