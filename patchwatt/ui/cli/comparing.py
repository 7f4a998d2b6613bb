"""Sees one comparison through in this process, and prints what is known as soon as it is."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from patchwatt.analysis.gate import Gate
from patchwatt.base.comparison import Plan, Prefilter
from patchwatt.base.formats import write_csv
from patchwatt.base.settings import Settings
from patchwatt.estimate.results import Hits
from patchwatt.pipeline.database.backlog import Scope
from patchwatt.pipeline.jobs.screen import left_out_of_build
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.requests.submit import plan_from, submit_comparison
from patchwatt.pipeline.requests.variants import Sides
from patchwatt.pipeline.results.evidence import Evidence, about_comparison
from patchwatt.pipeline.results.repeat import note_for_gate
from patchwatt.ui.cli.options import Format, Summaries
from patchwatt.ui.cli.output import tell, write_json
from patchwatt.ui.cli.session import Display, session
from patchwatt.ui.cli.show import HIT_COLUMNS, print_counts, print_evidence, print_instructions
from patchwatt.ui.cli.summary import end_with, of_comparison, write_summaries
from patchwatt.ui.cli.waiting import fail_if_infrastructure_did, work_here


def compare(
    settings: Settings, sides: Sides, tiers: Prefilter, gate: Gate | None, summaries: Summaries, form: Format
) -> None:
    plan = replace(plan_from(settings, tiers), limit_pct=gate.limit_pct if gate else None)
    is_for_a_person = form is Format.TABLE and not summaries.replace_the_result
    facts, left_out, has_shown_counts = _see_to_the_end(settings, sides, plan, is_for_a_person, gate)
    latest = facts.in_latest_settings()
    decision = gate.on_comparison(latest.outcome, latest.verdicts, latest.unmeasured, left_out) if gate else None
    if form is Format.JSON and not summaries.replace_the_result:
        write_json(vars(facts) | {"gate": decision})
    elif not summaries.replace_the_result:
        print_evidence(facts, form, with_counts=not has_shown_counts)
    write_summaries(of_comparison(latest, gate, decision), summaries)
    fail_if_infrastructure_did([facts.outcome])
    end_with(decision, form, summaries)


def prefilter(settings: Settings, sides: Sides, tiers: Prefilter, form: Format) -> None:
    plan = replace(plan_from(settings, tiers), pairs=0)
    facts, _, has_shown_counts = _see_to_the_end(settings, sides, plan, is_for_a_person=form is Format.TABLE)
    if form is Format.CSV:
        write_csv([vars(row) | {"outcome": facts.outcome} for row in facts.benchmarks], ["outcome", *HIT_COLUMNS])
    else:
        print_evidence(facts, form, with_counts=not has_shown_counts)
    fail_if_infrastructure_did([facts.outcome])


class _EarlyCounts:
    """Prints each figure once."""

    def __init__(self, display: Display, stream: TextIO) -> None:
        self._display, self._stream = display, stream
        self.costs_shown: set[str] | None = None

    def show(self, rows: list[Hits], then: str = "") -> None:
        with self._display.paused(), redirect_stdout(self._stream):
            if self.costs_shown is None:
                print_counts(rows)
            else:
                print_instructions([row for row in rows if row.name not in self.costs_shown])
            print(flush=True)
            if then:
                tell(f"{then} Ctrl-C stops here and loses nothing.")
        self.costs_shown = {row.name for row in rows if row.instructions}


def _see_to_the_end(
    settings: Settings, sides: Sides, plan: Plan, is_for_a_person: bool, gate: Gate | None = None
) -> tuple[Evidence, list[str], bool]:
    """The facts, what a default config left out, and whether the counts have been printed."""
    is_default_config = not ("config" in settings.model_fields_set or sides.pre.configs or sides.post.configs)
    if settings.repository is None and _is_in_linux():
        settings = settings.model_copy(update={"repository": "."})
    with session(settings) as (context, display):
        # Standard output that is for a program stays clean.
        early = _EarlyCounts(display, sys.stdout if is_for_a_person else sys.stderr)
        context = replace(context, on_first_counts=lambda rows: early.show(rows, "Counting the other benchmarks."))
        comparison_id, plan_id = submit_comparison(context, sides, plan)
        note_for_gate(context, "allow", comparison_id, plan_id, sorted(gate.allowed) if gate else ())
        scope = Scope(comparison_id=comparison_id, plan_id=plan_id)
        work_here(context, display, scope, (Kind.SCREEN, Kind.BUILD, Kind.PROFILE, Kind.COUNT))
        facts = about_comparison(context, comparison_id, plan_id)
        if facts.benchmarks and (facts.is_pending or early.costs_shown is not None):
            early.show(facts.benchmarks, "Measuring the selected benchmarks." * facts.is_pending)
        if facts.is_pending:
            work_here(context, display, scope)
            facts = about_comparison(context, comparison_id, plan_id)
        left_out = left_out_of_build(context, comparison_id, str(facts.outcome)) if gate and is_default_config else []
        if gate:
            note_for_gate(context, "left out", comparison_id, plan_id, left_out)
            facts = replace(facts, repeat=about_comparison(context, comparison_id, plan_id, counters=False).repeat)
    return facts, left_out, early.costs_shown is not None


def _is_in_linux() -> bool:
    return any((folder / "Kbuild").is_file() for folder in (Path.cwd(), *Path.cwd().parents))
