"""Gives a stage a kernel's coverage, counting each benchmark only once."""

from collections.abc import Sequence

from patchwatt.guest.benchmarks import Benchmark
from patchwatt.guest.image import guest_image
from patchwatt.hashing import hash_of
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.coverage import Coverage, record_coverage
from patchwatt.stages.context import Context
from patchwatt.store import kernels


def coverage_of(context: Context, kernel: Kernel, options: str, benchmarks: Sequence[Benchmark]) -> dict[str, Coverage]:
    settings = context.settings
    image = guest_image(settings)
    keys = {each.name: hash_of("coverage", kernel.id, options, each.version, image.id) for each in benchmarks}
    coverage = {name: Coverage(artifact, None) for name, key in keys.items() if (artifact := derived(context, key))}
    if missing := [benchmark for benchmark in benchmarks if benchmark.name not in coverage]:
        counted = record_coverage(settings, context.artifacts, kernel, options, missing, context.progress)
        for name, each in counted.items():
            if each.artifact:
                kernels.save_derived(context.db, keys[name], kernel.id, each.artifact)
        coverage |= counted
    return {benchmark.name: coverage[benchmark.name] for benchmark in benchmarks}


def derived(context: Context, key: str) -> str | None:
    artifact = kernels.derived(context.db, key)
    return artifact if artifact and context.artifacts.is_intact(artifact) else None
