"""How much of one kernel the benchmarks execute, from its stored profiles or from new ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from patchwatt.base.files import hash_of
from patchwatt.estimate.binary.elf import vmlinux_of
from patchwatt.estimate.cpu_model import load_model
from patchwatt.estimate.heat_map import Coverage, coverage_of, heat_map_of
from patchwatt.estimate.profile import NoProfile, Profiles, made
from patchwatt.guest.suite.benchmark import Benchmark
from patchwatt.kernel.recipe import recipe_for
from patchwatt.kernel.variant import Kernel
from patchwatt.measure.policy import policy_for
from patchwatt.pipeline.cache.kernels import derived, kernel_for
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import comparisons, kernels
from patchwatt.pipeline.jobs.profile import latest_profiles, profiles_of
from patchwatt.pipeline.requests.variants import config_from, open_repository

_KERNELS_LOOKED_AT = 20
_FORMAT = TypeAdapter(Coverage)


@dataclass(frozen=True)
class KernelCoverage:
    kernel: str
    """Its release and the start of its id."""
    coverage: Coverage
    problems: dict[str, str]
    """Why a benchmark that was tried has no count."""


def coverage_at(context: Context, ref: str, benchmarks: Sequence[Benchmark]) -> KernelCoverage:
    model, repository = load_model(context.settings.model), open_repository(context)
    commit, config = repository.resolve(ref), comparisons.get_config(context.db, config_from(context))
    kernel = kernel_for(context, repository, commit, recipe_for(context.settings, repository, commit, config))
    return _covered(context, kernel, profiles_of(context, kernel, "", model, benchmarks)[0])


def stored_coverage(context: Context, benchmarks: Sequence[Benchmark]) -> KernelCoverage | None:
    """Of the kernel on which most of them were profiled. Among equals, the latest base."""
    profiled = kernels.counted(context.db, _KERNELS_LOOKED_AT)
    stored = [(kernel, latest_profiles(context, kernel, benchmarks)) for kernel in profiled]
    for kernel, profiles in sorted(stored, key=lambda pair: -len(pair[1])):
        if profiles and kernel.symbols and context.artifacts.is_intact(kernel.symbols):
            return _covered(context, kernel, profiles)
    return None


def _covered(context: Context, kernel: Kernel, profiles: Profiles) -> KernelCoverage:
    """Reading all line tables takes long, so the answer is kept."""
    settings, artifacts = context.settings, context.artifacts
    run_seconds = policy_for(settings, settings.mode).run_seconds
    contents = {name: each.path.name for name, each in made(profiles).items()}
    key = hash_of("coverage", kernel.id, contents, settings.threshold, run_seconds)
    if not (artifact := derived(context, key)):
        context.progress("mapping what the benchmarks execute")
        coverage = coverage_of(heat_map_of(artifacts, kernel, profiles, run_seconds), settings.threshold)
        kernels.save_derived(context.db, key, kernel.id, artifact := artifacts.add_bytes(_FORMAT.dump_json(coverage)))
    release = vmlinux_of(artifacts, kernel).release or b"kernel"
    return KernelCoverage(
        f"{release.decode(errors='replace')} ({kernel.id[:12]})",
        _FORMAT.validate_json(artifacts.path(artifact).read_bytes()),
        {
            name: f"{'skipped' if each.is_skipped else 'failed'}: {each.problem}"
            for name, each in profiles.items()
            if isinstance(each, NoProfile)
        },
    )
