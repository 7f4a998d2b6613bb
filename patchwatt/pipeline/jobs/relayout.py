"""The relayout job: both sides of a significant result once more, with their code placed differently."""

from patchwatt.base.errors import KernelError
from patchwatt.pipeline.cache.kernels import kernels_of
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import comparisons
from patchwatt.pipeline.database.jobs import Job
from patchwatt.pipeline.kinds import Kind, Result


def run(context: Context, job: Job) -> Result:
    comparison = comparisons.get(context.db, job.comparison_id)
    for layout in comparisons.layouts(context.db, comparison.id):
        try:
            kernels_of(context, comparison, layout)
        except KernelError as finding:
            return Result(Kind.ANALYZE, f"It was not confirmed with {layout}. {finding.reason}", log=finding.log)
    return Result(Kind.CONFIRM)
