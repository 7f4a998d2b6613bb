"""Gives a stage a kernel's coverage, counting each benchmark only once."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from patchwatt.database import kernels
from patchwatt.hashing import hash_of
from patchwatt.kernel.built import Kernel
from patchwatt.prefilter.coverage import Coverage, record_coverage
from patchwatt.stages.context import Context
from patchwatt.stages.guests import image_for
from patchwatt.suite.benchmark import Benchmark

Run = TypeVar("Run")


def coverage_of(context: Context, kernel: Kernel, options: str, benchmarks: Sequence[Benchmark]) -> dict[str, Coverage]:
    settings = context.settings

    def count(missing: list[str]) -> dict[str, Coverage]:
        wanted = [benchmark for benchmark in benchmarks if benchmark.name in missing]
        return record_coverage(settings, context.artifacts, kernel, options, wanted, context.progress)

    return counted_once(context, kernel, _keys(context, kernel, options, benchmarks), count)


def stored_coverage(context: Context, kernel: Kernel, benchmarks: Sequence[Benchmark]) -> dict[str, Coverage]:
    """Of those that have been counted without boot options."""
    return _stored(context, _keys(context, kernel, "", benchmarks))


def counted_once(
    context: Context, kernel: Kernel, keys: Mapping[Run, str], count: Callable[[list[Run]], Mapping[Run, Coverage]]
) -> dict[Run, Coverage]:
    """`count` gets the runs that are not stored under their key. One that fails is tried again next time."""
    known = _stored(context, keys)
    if missing := [run for run in keys if run not in known]:
        for run, coverage in count(missing).items():
            known[run] = coverage
            if coverage.artifact:
                kernels.save_derived(context.db, keys[run], kernel.id, coverage.artifact)
    return {run: known[run] for run in keys}


def derived(context: Context, key: str) -> str | None:
    artifact = kernels.derived(context.db, key)
    return artifact if artifact and context.artifacts.is_intact(artifact) else None


def _keys(context: Context, kernel: Kernel, options: str, benchmarks: Sequence[Benchmark]) -> dict[str, str]:
    image = image_for(context, benchmarks)
    return {each.name: hash_of("coverage", kernel.id, options, each.version, image.id) for each in benchmarks}


def _stored(context: Context, keys: Mapping[Run, str]) -> dict[Run, Coverage]:
    return {run: Coverage(artifact, None) for run, key in keys.items() if (artifact := derived(context, key))}
