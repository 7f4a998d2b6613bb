"""The build job: the kernels before and after a change."""

from patchwatt.database import comparisons
from patchwatt.database.jobs import Job
from patchwatt.kinds import Kind
from patchwatt.plan import Prefilter
from patchwatt.stages.context import Context
from patchwatt.stages.guests import share_images
from patchwatt.stages.kernels import kernels_of
from patchwatt.stages.result import Result


def run(context: Context, job: Job) -> Result:
    kernels_of(context, comparisons.get(context.db, job.comparison_id))
    plan = comparisons.get_plan(context.db, job.plan_id)
    if plan.prefilter is Prefilter.NONE and plan.pairs:
        share_images(context, plan)
        return Result(Kind.MEASURE)
    return Result(Kind.COUNT)
