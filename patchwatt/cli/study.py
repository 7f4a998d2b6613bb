"""`study`: the funnel, then time against energy for each family and machine, then the cases."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from patchwatt.cli.options import Format, FormatOption
from patchwatt.cli.output import figure, print_table, say, say_wrapped, write_csv, write_json
from patchwatt.cli.results import print_verdicts
from patchwatt.cli.show import print_counter_tables
from patchwatt.errors import UsageError
from patchwatt.formats import plain

if TYPE_CHECKING:
    from patchwatt.stages.study import Funnel, Section, Study

CSV_COLUMNS = ("section", "place", "quantity", "value")
_CVE_FAMILY = "all CVE fixes"
_BY_VERDICT = "the verdict is higher or lower. --mann-whitney uses the paper's test."
_BY_THE_PAPER = "Mann-Whitney's p is below 0.05, uncorrected, as 1 in 20 harmless results is."


def study(
    file: Annotated[Path | None, typer.Argument(help="A samples file. Default: the database.")] = None,
    mann_whitney: Annotated[
        bool, typer.Option("--mann-whitney", help="Use the paper's means and uncorrected test, not the verdicts.")
    ] = False,
    cases: Annotated[
        list[str] | None, typer.Option("--case", metavar="CVE", help="Add its counter tables. May be repeated.")
    ] = None,
    published: Annotated[bool, typer.Option("--published", help="Study the paper's own mitigation tables.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show how energy relates to time over all results, as the paper does."""
    from patchwatt.analysis.samples_file import read_samples
    from patchwatt.analysis.verdicts import verdicts
    from patchwatt.settings import load_settings
    from patchwatt.stages.context import open_context
    from patchwatt.stages.study import of_database, of_published, of_verdicts
    from patchwatt.study.time_and_energy import Significance

    if bool(file) + bool(cases) + published > 1:
        raise UsageError("Give only one of a samples file, --published and --case, which reads the database.")
    significance = Significance.PAPER if mann_whitney else Significance.VERDICT
    if published:
        print_study(of_published(), form)
    elif file:
        print_study(of_verdicts(verdicts(read_samples(file), load_settings().margin_pct), significance), form)
    else:
        with open_context(load_settings()) as context:
            print_study(of_database(context, significance, cases or []), form)


def print_study(study: Study, form: Format) -> None:
    from patchwatt.study.time_and_energy import Significance

    if form is Format.JSON:
        return write_json(study)
    if form is Format.CSV:
        return write_csv((dict(zip(CSV_COLUMNS, row, strict=True)) for row in _csv_rows(study)), CSV_COLUMNS)
    if study.funnel and study.funnel.cves:
        _print_funnel(study.funnel)
    for section in study.sections:
        _print_section(section)
    for case in study.cases:
        print_verdicts(case.verdicts, form)
        print_counter_tables(case.counters)
        say()
    if study.source:
        say_wrapped(f"Published figures, not ours. Insignificant ones are not given, and count as 0. {study.source}.")
    if not study.sections:
        return say("No change has been measured on both sides. Controls are left out.")
    meaning = _BY_THE_PAPER if study.significance == Significance.PAPER else _BY_VERDICT
    return say_wrapped(f"A result is one benchmark of one comparison. Significant: {meaning}")


def _print_funnel(funnel: Funnel) -> None:
    from patchwatt.study import published

    steps = {"all": funnel.cves, **{f"  {name}": count for name, count in funnel.outcomes.items()}}
    steps["with a significant result"] = funnel.significant
    lines = [{"funnel": name, "CVEs": n, "%": f"{100 * n / funnel.cves:.1f}"} for name, n in steps.items()]
    print_table(lines, list(lines[0]), right=["%"])
    say(f"Rauscher et al.: {', '.join(f'{count} {step}' for step, count in published.FUNNEL.items())}.\n")


def _print_section(section: Section) -> None:
    title = ", ".join(filter(None, (section.family, section.place)))
    say(f"{title[0].upper()}{title[1:]}")
    if section.is_emulated:
        say("Emulated time says little about hardware, and the energy there is the emulator's.")
    say(f"Comparisons: {section.comparisons}; with a significant result: {section.significant_comparisons}.")
    if not section.results:
        say("Energy: not measured, so it cannot be held against time.\n")
        return
    left_out = f" Left out for want of energy: {section.without_energy}." * bool(section.without_energy)
    say(f"Results: {section.results}; significant in either metric: {section.significant}.{left_out}")
    if section.significant:
        kinds = ", ".join(f"{name} {count}" for name, count in section.significant_in.items())
        say(f"Significant in: {kinds}. In one metric only: {section.in_one_metric_pct:.1f} %.")
    if power := section.power:
        say(
            f"Power: departs in {power['higher'] + power['lower']} ({power['higher']} higher, {power['lower']} lower), "
            f"follows time in {power['negligible']}, inconclusive in {power['inconclusive']}."
        )
    if section.significant:
        _print_quadrants(section)
        _print_fits(section)
    say()


def _print_quadrants(section: Section) -> None:
    from patchwatt.study import published
    from patchwatt.study.time_and_energy import ON_AN_AXIS

    lines = [
        {"quadrant": row.quadrant, "results": row.results, "%": figure(row.share_pct, ".1f")}
        | {"paper %": figure(published.QUADRANTS_PCT.get(row.quadrant), ".1f")}
        for row in section.quadrants
        if row.results or row.quadrant != ON_AN_AXIS
    ]
    say()
    print_table(lines, list(lines[0])[: None if section.family == _CVE_FAMILY else -1], right=["%", "paper %"])


def _print_fits(section: Section) -> None:
    from patchwatt.study import published
    from patchwatt.study.time_and_energy import FEWEST_POINTS, SMALL_PCT

    overall, small = section.fit.values()
    say()
    if overall.slope is None:
        say(f"A line needs {FEWEST_POINTS} significant results that differ in runtime.")
        return
    columns = {"slope": "slope", "intercept": "intercept", "r²": "r_squared", "Pearson": "pearson_r"}
    lines = [
        {"energy on runtime": name, "n": fit.n}
        | {heading: figure(getattr(fit, key), "z.3f") for heading, key in (columns | {"Spearman": "spearman"}).items()}
        for name, fit in (("overall", overall), (f"within ±{SMALL_PCT} %", small))
    ]
    print_table(lines, list(lines[0]), right=list(lines[0])[1:])
    if small.r_squared_of_overall_line is not None and small.n < overall.n:
        say(f"Within ±{SMALL_PCT} %, the overall line has r² = {small.r_squared_of_overall_line:.3f}.")
    if section.family == _CVE_FAMILY:
        say(f"Rauscher et al.: Pearson's r = {published.PEARSON_R}.")


def _csv_rows(study: Study) -> Iterator[tuple[object, ...]]:
    yield from (("funnel", None, *each) for each in _flat(study.funnel))
    for section in study.sections:
        figures = {key: value for key, value in vars(section).items() if key not in ("family", "place")}
        figures["quadrants"] = {row.quadrant: _without(row, "quadrant") for row in section.quadrants}
        figures["significance"] = study.significance
        yield from ((section.family, section.place, *each) for each in _flat(figures))
    for table in (table for case in study.cases for table in case.counters):
        events = {table.benchmark: {row.event: _without(row, "event") for row in table.events}}
        yield from ((table.comparison, table.setting, *each) for each in _flat(events))


def _flat(facts: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in plain(facts or {}).items():
        is_nested = isinstance(value, dict) or is_dataclass(value)
        yield from _flat(value, f"{prefix}{key}/") if is_nested else [(prefix + key, value)]


def _without(row: object, key: str) -> dict[str, object]:
    return {name: value for name, value in vars(row).items() if name != key}
