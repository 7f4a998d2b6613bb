"""The screen job, the prefilter's first two tiers: one kernel of a release dismisses most of its fixes unbuilt."""

from patchwatt.database import comparisons, results
from patchwatt.database.jobs import Job
from patchwatt.errors import KernelError
from patchwatt.kernel.change import change_between
from patchwatt.kinds import Kind
from patchwatt.outcomes import Outcome
from patchwatt.plan import Prefilter
from patchwatt.prefilter.base_map import screen
from patchwatt.prefilter.in_build import dismiss
from patchwatt.stages.bases import base_for, map_of
from patchwatt.stages.commits import repository_with
from patchwatt.stages.context import Context
from patchwatt.stages.result import Result
from patchwatt.stages.workloads import with_workloads


def run(context: Context, job: Job) -> Result:
    comparison, plan = comparisons.get(context.db, job.comparison_id), comparisons.get_plan(context.db, job.plan_id)
    source = comparison.source
    assert source, "ready images go straight to measuring"
    context = with_workloads(context, plan)
    repository = repository_with(context, source.repository, source.pre, source.post)
    if not comparison.files:
        return Result(Outcome.SAME_MACHINE_CODE, "The two sides have the same files.")
    try:
        base = base_for(context, source)
        if reason := dismiss(repository, context.artifacts, base.kernel, base.commit, comparison.files):
            return Result(Outcome.NOT_IN_BUILD, f"Tier 1: {reason}")
        if plan.prefilter is not Prefilter.TIERS:
            return Result(Kind.BUILD)
        base_map = map_of(context, base, plan.benchmarks)
    except KernelError as error:
        return Result(Kind.BUILD, f"The base kernel cannot screen it: {error}")
    change = change_between(repository, source.pre, source.post)
    screening = screen(
        repository, context.artifacts, base_map, base.commit, source.pre, change, plan.threshold, source.post
    )
    if screening.benchmarks:
        cold = [name for name in plan.benchmarks if name not in screening.benchmarks]
        return Result(
            Kind.BUILD,
            f"Tier 2: {screening.reason}",
            lambda: results.rule_out(context.db, comparison.id, job.plan_id, cold),
        )
    # Tier 2 is a heuristic, so the exact tier checks a share of its drops, picked by the comparison's hash.
    if int(comparison.id, 16) % 10_000 < context.settings.audit_pct * 100:
        return Result(
            Kind.BUILD, f"Audit: {screening.reason}", lambda: results.add_audit(context.db, comparison.id, job.plan_id)
        )
    return Result(Outcome.NOT_EXERCISED, f"Tier 2: {screening.reason}")
