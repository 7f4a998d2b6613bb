"""What the benchmarks execute in one kernel, from its stored coverage or counted now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from patchwatt.database import comparisons, kernels
from patchwatt.hashing import hash_of
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.recipe import recipe_for
from patchwatt.prefilter.coverage import Coverage
from patchwatt.prefilter.elf import vmlinux_of
from patchwatt.prefilter.heat_map import load_map, store_map
from patchwatt.prefilter.reach import Reach, reach_of
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import coverage_of, derived, stored_coverage
from patchwatt.stages.kernels import kernel_for
from patchwatt.stages.variants import config_from, open_repository
from patchwatt.suite.benchmark import Benchmark

_KERNELS_LOOKED_AT = 20


@dataclass(frozen=True)
class KernelReach:
    kernel: str
    """Its release and the start of its id."""
    reach: Reach
    problems: dict[str, str]
    """Why a benchmark that was tried has no count."""


def reach_at(context: Context, ref: str, benchmarks: Sequence[Benchmark]) -> KernelReach:
    repository = open_repository(context)
    commit, config = repository.resolve(ref), comparisons.get_config(context.db, config_from(context))
    kernel = kernel_for(context, repository, commit, recipe_for(context.settings, repository, commit, config))
    return _mapped(context, kernel, coverage_of(context, kernel, "", benchmarks))


def stored_reach(context: Context, benchmarks: Sequence[Benchmark]) -> KernelReach | None:
    """Of the kernel on which most of them were counted. Among equals, the latest base."""
    counted = kernels.counted(context.db, _KERNELS_LOOKED_AT)
    stored = [(kernel, stored_coverage(context, kernel, benchmarks)) for kernel in counted]
    for kernel, coverage in sorted(stored, key=lambda pair: -len(pair[1])):
        if coverage and kernel.symbols and context.artifacts.is_intact(kernel.symbols):
            return _mapped(context, kernel, coverage)
    return None


def _mapped(context: Context, kernel: Kernel, coverage: Mapping[str, Coverage]) -> KernelReach:
    counted = {name: each for name, each in coverage.items() if each.artifact}
    key = hash_of("reach", kernel.id, {name: each.artifact for name, each in counted.items()})
    if not (artifact := derived(context, key)):
        context.progress("mapping what the benchmarks execute")
        artifact = store_map(context.artifacts, kernel, counted)
        kernels.save_derived(context.db, key, kernel.id, artifact)
    release = vmlinux_of(context.artifacts, kernel).release or b"kernel"
    return KernelReach(
        f"{release.decode(errors='replace')} ({kernel.id[:12]})",
        reach_of(load_map(context.artifacts, artifact), context.settings.threshold),
        {
            name: f"{'skipped' if each.is_skipped else 'failed'}: {each.problem}"
            for name, each in coverage.items()
            if name not in counted
        },
    )
