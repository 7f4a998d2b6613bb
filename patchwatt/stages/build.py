"""The build job: the kernels before and after a change."""

from patchwatt.database import comparisons
from patchwatt.database.jobs import Job
from patchwatt.kinds import Kind
from patchwatt.outcomes import Outcome
from patchwatt.plan import Prefilter
from patchwatt.stages.context import Context
from patchwatt.stages.guests import share_images
from patchwatt.stages.kernels import kernels_of, why_configs_agree
from patchwatt.stages.result import Result


def run(context: Context, job: Job) -> Result:
    comparison = comparisons.get(context.db, job.comparison_id)
    if reason := why_configs_agree(context, comparison, kernels_of(context, comparison)):
        return Result(Outcome.DOES_NOT_APPLY, reason)
    plan = comparisons.get_plan(context.db, job.plan_id)
    if plan.prefilter is Prefilter.NONE and plan.pairs:
        share_images(context, plan)
        return Result(Kind.MEASURE)
    return Result(Kind.COUNT)
