"""The count job, the prefilter's exact tier: which benchmarks execute the code that differs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from patchwatt.database import comparisons, results
from patchwatt.database.connection import Row, from_json, to_plain
from patchwatt.database.jobs import Job
from patchwatt.instructions.cost import InstructionCost
from patchwatt.instructions.emulation import why_uncountable
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.change import FileChange, change_between
from patchwatt.kinds import Kind
from patchwatt.outcomes import Outcome
from patchwatt.plan import Method, Plan, Prefilter
from patchwatt.prefilter.function_diff import CodeDifference
from patchwatt.prefilter.gdb_method import check_that_both_boot, count_with_gdb
from patchwatt.prefilter.hits import Hits, count_hits
from patchwatt.prefilter.machine_code import compare_code
from patchwatt.sides import SIDES, Side, blaming
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import coverage_of
from patchwatt.stages.diffs import MOST_FILES, share_diff
from patchwatt.stages.guests import image_for, share_images
from patchwatt.stages.instructions import costs_of
from patchwatt.stages.kernels import kernels_of, repository_with
from patchwatt.stages.result import Result
from patchwatt.stages.workloads import with_workloads

COUNTED_FIRST = 2
MOST_NAMED = 8
SAME_CODE = "Tier 3: both kernels have the same machine code and data, moved addresses and line numbers aside."


@dataclass(frozen=True)
class _Pair:
    kernels: Mapping[Side, Kernel]
    options: Mapping[Side, str]
    change: Sequence[FileChange]
    difference: CodeDifference


def run(context: Context, job: Job) -> Result:
    db = context.db
    comparison, plan = comparisons.get(db, job.comparison_id), comparisons.get_plan(db, job.plan_id)
    context = with_workloads(context, plan)
    pair = _pair_of(context, comparison)
    if pair.difference.is_same and plan.prefilter is not Prefilter.EXHAUSTIVE:
        return Result(Outcome.SAME_MACHINE_CODE, SAME_CODE)
    ruled_out = results.ruled_out(db, comparison.id, job.plan_id)
    plan = replace(plan, benchmarks=tuple(name for name in plan.benchmarks if name not in ruled_out))
    why_gdb = "It was counted with gdb breakpoints, which see only changed lines." if plan.method is Method.GDB else ""
    hits = _with_gdb(context, pair, plan) if why_gdb else _with_plugin(context, pair, plan)
    costs = _instruction_costs(context, pair, hits) if plan.count_instructions and not why_gdb else []

    def save() -> None:
        results.replace_hits(db, comparison.id, job.plan_id, _rows(hits, costs))

    if len(comparison.files) > MOST_FILES:
        share_diff(context, comparison, [(line.path, line.hits) for each in hits for line in each.lines])
    following, reason = _decide(hits, pair.difference, plan)
    if following is Kind.MEASURE:
        share_images(context, comparisons.get_plan(db, job.plan_id))
    return Result(following, f"{reason} {why_gdb}".strip(), save)


def _instruction_costs(context: Context, pair: _Pair, hits: list[Hits]) -> list[InstructionCost]:
    def costs(names: Iterable[str]) -> list[InstructionCost]:
        return costs_of(context, pair.kernels, pair.options, pair.difference, context.benchmarks(names))

    busiest_first = sorted(hits, key=lambda each: -max(each.line_hits or 0, each.code_hits or 0))
    if not (kept := [each.benchmark for each in busiest_first if each.selected]):
        return []
    countable = [each.name for each in context.benchmarks(kept) if not why_uncountable(each)]
    if not context.on_first_counts or len(countable) <= COUNTED_FIRST:
        return costs(kept)
    first = countable[:COUNTED_FIRST]
    early = costs(first)
    rows = sorted(_rows(hits, early), key=lambda row: row["benchmark"])
    context.on_first_counts(
        [from_json(results.BenchmarkHits, row | {"name": row["benchmark"], "hits": row["line_hits"]}) for row in rows]
    )
    return early + costs(name for name in kept if name not in first)


def _rows(hits: list[Hits], costs: list[InstructionCost]) -> list[Row]:
    by_benchmark = {cost.benchmark: to_plain(cost) for cost in costs}
    return [to_plain(each) | {"instructions": by_benchmark.get(each.benchmark)} for each in hits]


def _pair_of(context: Context, comparison: comparisons.Comparison) -> _Pair:
    built = kernels_of(context, comparison)
    assert comparison.sources, "ready images go straight to measuring"
    pre, post = comparison.sources
    change = change_between(repository_with(context, pre.repository, pre.commit, post.commit), pre.commit, post.commit)
    context.progress("comparing machine code")
    difference = compare_code(context.artifacts, built["pre"], built["post"], change)
    return _Pair(built, {side: comparison.options(side) for side in SIDES}, change, difference)


def _with_plugin(context: Context, pair: _Pair, plan: Plan) -> list[Hits]:
    coverage, benchmarks = {}, context.benchmarks(plan.benchmarks)
    for side in SIDES:
        with blaming(side):
            coverage[side] = coverage_of(context, pair.kernels[side], pair.options[side], benchmarks)
    context.progress("counting hits")
    pre, post = pair.kernels["pre"], pair.kernels["post"]
    work = {each.name: each.work for each in benchmarks}
    return count_hits(
        context.artifacts,
        pre,
        post,
        pair.change,
        pair.difference,
        coverage["pre"],
        coverage["post"],
        plan.threshold,
        work,
    )


def _with_gdb(context: Context, pair: _Pair, plan: Plan) -> list[Hits]:
    image_for(context, benchmarks := context.benchmarks(plan.benchmarks))
    if plan.prefilter is Prefilter.EXHAUSTIVE:  # Counting boots only a kernel that has a breakpoint.
        check_that_both_boot(context.settings, context.artifacts, pair.kernels, pair.options)
    if modules := ", ".join(pair.difference.modules):
        doubt = f"kept in doubt: gdb sets no breakpoints in the modules {modules}"
        return [Hits(name, None, None, True, doubt) for name in plan.benchmarks]
    return count_with_gdb(
        *(context.settings, context.artifacts, pair.kernels, pair.options, pair.change),
        *(benchmarks, plan.threshold, context.progress, pair.difference),
    )


def _decide(hits: list[Hits], difference: CodeDifference, plan: Plan) -> tuple[Kind | Outcome, str]:
    if kept := [each.benchmark for each in hits if each.selected]:
        return Kind.MEASURE if plan.pairs else Outcome.EXERCISED, f"Tier 3: kept for {', '.join(kept)}."
    if difference.is_same:
        return Outcome.SAME_MACHINE_CODE, SAME_CODE
    # The benchmark that failed may be the very one that executes the change.
    if failed := [f"{each.benchmark} {each.reason}" for each in hits if each.has_failed]:
        return Outcome.BENCHMARKS_FAILED, "\n".join(failed)
    ran = [each.benchmark for each in hits if each.line_hits is not None]
    skipped = ", ".join(each.benchmark for each in hits if each.line_hits is None)
    tried = ", ".join(ran) if len(ran) <= MOST_NAMED else f"each of {len(ran)} benchmarks"
    counted = f"the change runs fewer than {plan.threshold} times in {tried}" if tried else "no benchmark could run"
    return Outcome.NOT_EXERCISED, f"Tier 3: {counted}." + (f" This config cannot run {skipped}." if skipped else "")
