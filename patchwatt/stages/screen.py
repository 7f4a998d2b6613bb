"""The screen job, the prefilter's first two tiers, which dismiss a change without building it."""

from patchwatt.database import comparisons, results
from patchwatt.database.jobs import Job
from patchwatt.errors import KernelError
from patchwatt.kernel.built import options_of, used_files_of
from patchwatt.kernel.change import change_between
from patchwatt.kinds import Kind
from patchwatt.outcomes import Outcome
from patchwatt.plan import Prefilter
from patchwatt.prefilter.hot_functions import DoubtError, screen
from patchwatt.prefilter.in_build import how_to_build
from patchwatt.stages.bases import base_for, build_parent, map_of
from patchwatt.stages.context import Context
from patchwatt.stages.kernels import kernels_of, repository_with, with_toolchain
from patchwatt.stages.result import Result
from patchwatt.stages.workloads import with_workloads


def run(context: Context, job: Job) -> Result:
    comparison, plan = comparisons.get(context.db, job.comparison_id), comparisons.get_plan(context.db, job.plan_id)
    assert comparison.sources, "ready images go straight to measuring"
    source, post = comparison.sources
    context = with_toolchain(with_workloads(context, plan), source)
    repository = repository_with(context, source.repository, source.commit, post.commit)
    if not comparison.files:
        return Result(Outcome.SAME_MACHINE_CODE, "The two sides have the same files.")
    has_tier_2 = plan.prefilter is Prefilter.TIERS
    try:
        build = base_for(context, source)
        reason = build.dismissal(comparison.files)
        if not (reason or build.is_same_kernel) and (has_tier_2 or all(map(build.may_be_unused, comparison.files))):
            build = build_parent(context, source)
            reason = build.dismissal(comparison.files)
        if reason:
            return Result(Outcome.NOT_IN_BUILD, f"Tier 1: {reason}")
        if not has_tier_2:
            return Result(Kind.BUILD)
        change = change_between(repository, source.commit, post.commit)
        screening = screen(
            build, post.commit, change, plan.threshold, lambda: map_of(context, source, build, plan, comparison.files)
        )
    except DoubtError as doubt:
        return Result(Kind.BUILD, f"Tier 2: passed on, because {doubt}")
    except KernelError as error:
        return Result(Kind.BUILD, f"The kernel before it cannot screen it: {error}")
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


def left_out_of_build(context: Context, comparison_id: str, outcome: str) -> list[str]:
    """For each changed file that the config leaves out, wholly or in part, what it would take to build it."""
    comparison = comparisons.get(context.db, comparison_id)
    if not (comparison.sources and comparison.files):
        return []
    source, post = comparison.sources
    if outcome == Outcome.NOT_IN_BUILD:
        used, options = set(), base_for(with_toolchain(context, source), source).options
    elif outcome in (Outcome.SAME_MACHINE_CODE, Outcome.NOT_EXERCISED, Outcome.MEASURED):
        built = kernels_of(context, comparison)
        used = {path for kernel in built.values() for path in used_files_of(context.artifacts, kernel)}
        options = options_of(context.artifacts, built["post"].config)
    else:
        return []
    repository = repository_with(context, source.repository, source.commit, post.commit)
    advice = (
        how_to_build(repository, source.commit, post.commit, file, options, is_used=file.path in used)
        for file in change_between(repository, source.commit, post.commit)
    )
    return list(filter(None, advice))
