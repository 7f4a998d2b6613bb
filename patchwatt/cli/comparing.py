"""Sees one comparison through in this process, and prints its counts as soon as they are known."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from patchwatt.cli.output import tell
from patchwatt.cli.session import Display, session
from patchwatt.cli.show import print_counts, print_instructions
from patchwatt.cli.waiting import work_here
from patchwatt.database.backlog import Scope
from patchwatt.kinds import Kind
from patchwatt.plan import Plan
from patchwatt.prefilter.results import Hits
from patchwatt.settings import Settings
from patchwatt.stages.evidence import Evidence, about_comparison
from patchwatt.stages.repeat import note_allowances
from patchwatt.stages.screen import left_out_of_build
from patchwatt.stages.submit import submit_comparison
from patchwatt.stages.variants import Sides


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


def see_to_the_end(
    settings: Settings, sides: Sides, plan: Plan, allowed: Iterable[str] = (), *, is_for_a_person: bool
) -> tuple[Evidence, list[str], bool]:
    """The facts, and whether their counts have been printed. Standard output that is for a program stays clean."""
    is_default_config = not ("config" in settings.model_fields_set or sides.pre.configs or sides.post.configs)
    if settings.repository is None and _is_in_linux():
        settings = settings.model_copy(update={"repository": "."})
    with session(settings) as (context, display):
        early = _EarlyCounts(display, sys.stdout if is_for_a_person else sys.stderr)
        context = replace(context, on_first_counts=lambda rows: early.show(rows, "Counting the other benchmarks."))
        comparison_id, plan_id = submit_comparison(context, sides, plan)
        note_allowances(context, comparison_id, plan_id, allowed)
        scope = Scope(comparison_id=comparison_id, plan_id=plan_id)
        work_here(context, display, scope, (Kind.SCREEN, Kind.BUILD, Kind.PROFILE, Kind.COUNT))
        facts = about_comparison(context, comparison_id, plan_id)
        is_pending = facts.is_pending
        if facts.benchmarks and (is_pending or early.costs_shown is not None):
            early.show(facts.benchmarks, "Measuring the selected benchmarks." * is_pending)
        if is_pending:
            work_here(context, display, scope)
            facts = about_comparison(context, comparison_id, plan_id)
        is_gated = plan.limit_pct is not None and is_default_config
        left_out = left_out_of_build(context, comparison_id, str(facts.outcome)) if is_gated else []
    if left_out:  # To name the config would be to choose it, and the gate would pass.
        facts = replace(facts, repeat=str(facts.repeat).replace(" --config small", ""))
    return facts, left_out, early.costs_shown is not None


def _is_in_linux() -> bool:
    return any((folder / "Kbuild").is_file() for folder in (Path.cwd(), *Path.cwd().parents))
