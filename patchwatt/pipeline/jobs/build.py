"""The build job: the kernels before and after a change."""

from patchwatt.base.comparison import Method, Outcome, Plan
from patchwatt.pipeline.cache.kernels import kernels_of, why_configs_agree
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import comparisons
from patchwatt.pipeline.database.comparisons import Comparison
from patchwatt.pipeline.database.jobs import Job
from patchwatt.pipeline.kinds import Kind, Result


def run(context: Context, job: Job) -> Result:
    comparison = comparisons.get(context.db, job.comparison_id)
    if reason := why_configs_agree(context, comparison, kernels_of(context, comparison)):
        return Result(Outcome.DOES_NOT_APPLY, reason)
    return Result(job_after_build(comparison, comparisons.get_plan(context.db, job.plan_id)))


def job_after_build(comparison: Comparison, plan: Plan) -> Kind:
    """Where every benchmark is measured, profiles give only instruction counts, and only of variants without a diff."""
    if not plan.measures_all:
        return Kind.COUNT if plan.method is Method.GDB else Kind.PROFILE
    is_one_variant = comparison.has_one_kernel and comparison.pre.options == comparison.post.options
    is_counted = plan.count_instructions and plan.method is Method.PLUGIN
    return Kind.PROFILE if is_counted and not (is_one_variant or comparison.differs_only_in_code) else Kind.MEASURE
