"""The count job, the prefilter's exact tier: which benchmarks execute the code that differs."""

from patchwatt.guest.benchmarks import select
from patchwatt.kernel.change import change_between
from patchwatt.kinds import Kind
from patchwatt.outcomes import Outcome
from patchwatt.plan import Plan, Prefilter
from patchwatt.prefilter.hits import Hits, count_hits
from patchwatt.prefilter.machine_code import compare_code
from patchwatt.sides import SIDES, blaming
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import coverage_of
from patchwatt.stages.kernels import kernels_of
from patchwatt.stages.result import Result
from patchwatt.store import comparisons, results
from patchwatt.store.database import to_plain
from patchwatt.store.jobs import Job

SAME_CODE = "Tier 3: both kernels have the same machine code and data, moved addresses and line numbers aside."


def run(context: Context, job: Job) -> Result:
    db, artifacts = context.db, context.artifacts
    comparison, plan = comparisons.get(db, job.comparison_id), comparisons.get_plan(db, job.plan_id)
    source, built = comparison.source, kernels_of(context, comparison)
    assert source, "ready images go straight to measuring"
    change = change_between(context.repository(source.repository), source.pre, source.post)
    context.progress("comparing machine code")
    difference = compare_code(artifacts, built["pre"], built["post"], change)
    if difference.is_same and plan.prefilter is not Prefilter.EXHAUSTIVE:
        return Result(Outcome.SAME_MACHINE_CODE, SAME_CODE)
    coverage = {}
    for side in SIDES:
        with blaming(side):
            coverage[side] = coverage_of(context, built[side], comparison.options(side), select(plan.benchmarks))
    context.progress("counting hits")
    hits = count_hits(
        artifacts, built["pre"], built["post"], change, difference, coverage["pre"], coverage["post"], plan.threshold
    )
    following, reason = (Outcome.SAME_MACHINE_CODE, SAME_CODE) if difference.is_same else _decide(hits, plan)
    return Result(following, reason, lambda: results.replace_hits(db, comparison.id, plan.id, map(to_plain, hits)))


def _decide(hits: list[Hits], plan: Plan) -> tuple[Kind | Outcome, str]:
    if kept := [each.benchmark for each in hits if each.selected]:
        return Kind.MEASURE if plan.pairs else Outcome.EXERCISED, f"Tier 3: kept for {', '.join(kept)}."
    failed = [f"{each.benchmark}: {each.reason}" for each in hits if each.line_hits is None and each.code_hits is None]
    if len(failed) == len(hits):
        return Outcome.BENCHMARKS_FAILED, "\n".join(failed)
    reason = f"Tier 3: no benchmark executes the changed lines or machine code {plan.threshold} times in a run."
    return Outcome.NOT_EXERCISED, "\n".join([reason, *failed])
