"""How many boots a sweep needs, and how long they will take. An estimate, made without booting."""

from collections.abc import Sequence
from dataclasses import dataclass

from patchwatt.database import kernels, outcomes
from patchwatt.measure.policy import policy_for, rule_for
from patchwatt.mitigations.cells import Cell
from patchwatt.outcomes import REFUSALS, Outcome
from patchwatt.plan import Prefilter
from patchwatt.stages import estimate
from patchwatt.stages.context import Context
from patchwatt.stages.submit import plan_from
from patchwatt.stages.sweep import comparisons_of
from patchwatt.stages.variants import Choice


@dataclass(frozen=True)
class Preview:
    options: list[str]
    already_ended: list[str]
    benchmarks: int
    mode: str
    boots: int
    """If every option takes effect, and is settled by the fewest pairs. One that does not needs two boots at most."""
    most_boots: int
    estimated_seconds: int
    most_seconds: int


def preview(context: Context, kernel: Choice, cells: Sequence[Cell]) -> Preview:
    db, settings = context.db, context.settings
    plan, mode = plan_from(settings, Prefilter.NONE), estimate.likely_mode(context)
    by_cell = comparisons_of(context, kernel, cells) if kernel.ref or kernel.image else {}
    standing = {name: outcomes.of_comparison(db, each.id, plan.id) for name, each in by_cell.items()}
    ended = [name for name, row in standing.items() if row and row["outcome"] in (Outcome.MEASURED, *REFUSALS)]

    per_boot = estimate.seconds_of_a_boot(context, plan.benchmarks)
    building = 0 if kernel.image or kernels.any_built(db) else estimate.COLD_BUILD_SECONDS
    rule = rule_for(plan, policy_for(settings, mode), settings.margin_pct)
    fewest, most = (2 * pairs * (len(cells) - len(ended)) for pairs in (rule.floor, rule.cap))
    return Preview(
        options=[cell.name for cell in cells],
        already_ended=ended,
        benchmarks=len(plan.benchmarks),
        mode=mode,
        boots=fewest,
        most_boots=most,
        estimated_seconds=round(building + fewest * per_boot),
        most_seconds=round(building + most * per_boot),
    )
