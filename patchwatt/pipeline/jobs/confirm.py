"""The confirm job: measures what was significant again, under each other layout."""

from patchwatt.base.errors import KernelError
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import comparisons
from patchwatt.pipeline.database.jobs import Job
from patchwatt.pipeline.jobs.measure import measuring, result_without_measuring
from patchwatt.pipeline.kinds import Kind, Result


def run(context: Context, job: Job) -> Result:
    try:
        if result := result_without_measuring(context, job):
            return result
        with measuring(context, job) as session:
            significant = session.significant(session.measure(session.benchmarks))
            for layout in comparisons.layouts(context.db, job.comparison_id):
                session.measure(significant, layout)
    except KernelError as finding:
        return Result(Kind.ANALYZE, f"It was not confirmed under other layouts. {finding.reason}", log=finding.log)
    return Result(Kind.ANALYZE)
