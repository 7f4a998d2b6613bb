"""The relayout job: both sides of a significant result once more, with their code placed differently."""

from patchwatt.database import comparisons
from patchwatt.database.jobs import Job
from patchwatt.errors import KernelError
from patchwatt.kinds import Kind
from patchwatt.stages.context import Context
from patchwatt.stages.kernels import kernels_of
from patchwatt.stages.result import Result


def run(context: Context, job: Job) -> Result:
    comparison = comparisons.get(context.db, job.comparison_id)
    for layout in comparisons.layouts(context.db, comparison.id):
        try:
            kernels_of(context, comparison, layout)
        except KernelError as finding:
            return Result(Kind.ANALYZE, f"It was not confirmed with {layout}. {finding.reason}", log=finding.log)
    return Result(Kind.CONFIRM)
