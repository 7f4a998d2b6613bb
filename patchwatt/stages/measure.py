"""The measure job: pairs of boots on a machine that does nothing else meanwhile."""

from patchwatt.database import comparisons, jobs
from patchwatt.errors import InfraError, KernelError
from patchwatt.kernel.recipe import LAYOUTS
from patchwatt.kinds import Kind
from patchwatt.measure.pairs import RunsTaken
from patchwatt.measure.records import Fault
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.stages.measuring import back_to_a_builder, measuring
from patchwatt.stages.result import Result


def run(context: Context, job: jobs.Job) -> Result:
    if sent_back := back_to_a_builder(context, job):
        return sent_back
    with measuring(context, job) as session:
        runs = session.measure(session.benchmarks)
        if not any(runs.has_a_pair(benchmark.name) for benchmark in session.benchmarks):
            return _failure(runs)
        significant = session.significant(runs)
        try:
            note = session.count_events(runs, significant)
        except KernelError as finding:
            note = f"Counters were not taken. {finding.reason}"
    comparison, layouts = session.comparison, list(LAYOUTS)[: session.testbed.policy.layouts]
    if significant and layouts and comparison.sources and not comparison.has_one_kernel:
        return Result(Kind.RELAYOUT, note, lambda: comparisons.want_layouts(context.db, comparison.id, layouts))
    return Result(Kind.ANALYZE, note)


def _failure(runs: RunsTaken) -> Result:
    problems = "\n".join(f"{name}: {each.invalid}" for name, each in runs.last_invalid.items())
    if any(each.fault is Fault.DISTURBED for each in runs.last_invalid.values()):
        raise InfraError(f"The machine was too disturbed to measure. See `patchwatt doctor`.\n{problems}")
    return Result(Outcome.BENCHMARKS_FAILED, problems)
