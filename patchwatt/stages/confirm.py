"""The confirm job: measures what was significant again, under each other layout."""

from patchwatt.database import comparisons
from patchwatt.database.jobs import Job
from patchwatt.errors import KernelError
from patchwatt.kinds import Kind
from patchwatt.stages.context import Context
from patchwatt.stages.measure import back_to_a_builder, measuring
from patchwatt.stages.result import Result


def run(context: Context, job: Job) -> Result:
    if sent_back := back_to_a_builder(context, job):
        return sent_back
    try:
        with measuring(context, job) as session:
            significant = session.significant(session.measure(session.benchmarks))
            for layout in comparisons.layouts(context.db, job.comparison_id):
                session.measure(significant, layout)
    except KernelError as finding:
        return Result(Kind.ANALYZE, f"It was not confirmed under other layouts. {finding.reason}", log=finding.log)
    return Result(Kind.ANALYZE)
