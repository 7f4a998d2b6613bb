"""The base of a release: the first kernel of it that a fix needed, and the map of what the benchmarks run in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from patchwatt.database import comparisons, kernels
from patchwatt.database.comparisons import Source
from patchwatt.database.connection import advisory_lock
from patchwatt.errors import KernelError
from patchwatt.hashing import hash_of
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.recipe import recipe_for
from patchwatt.kernel.repository import Repository
from patchwatt.prefilter.heat_map import store_map
from patchwatt.stages.commits import repository_with
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import coverage_of, derived
from patchwatt.stages.kernels import kernel_for


@dataclass(frozen=True)
class Base:
    repository: Repository
    config_id: str
    commit: str
    kernel: Kernel


def base_for(context: Context, source: Source) -> Base:
    repository = context.repository(source.repository)
    release = repository.release_of(source.pre).partition("-")[0]
    commit = kernels.base_commit(context.db, source.repository, release, source.config_id, source.pre)

    def find() -> Base:
        repository_with(context, source.repository, commit)
        recipe = recipe_for(context.settings, repository, commit, comparisons.get_config(context.db, source.config_id))
        with _replaced_if_broken(context, source.config_id, commit):
            kernel = kernel_for(context, repository, commit, recipe)
        kernels.set_base_kernel(context.db, source.config_id, commit, kernel.id)
        return Base(repository, source.config_id, commit, kernel)

    return context.remembered(("base", source.repository, source.config_id, commit), find)


def map_of(context: Context, base: Base, names: Sequence[str]) -> str:
    def find() -> str:
        benchmarks = context.benchmarks(names)
        key = hash_of("map", base.kernel.id, {benchmark.name: benchmark.version for benchmark in benchmarks})
        with advisory_lock(context.db, key), _replaced_if_broken(context, base.config_id, base.commit):
            if not (artifact := derived(context, key)):
                coverage = coverage_of(context, base.kernel, "", benchmarks)
                context.progress("mapping the base kernel")
                artifact = store_map(context.artifacts, base.kernel, coverage)
                kernels.save_derived(context.db, key, base.kernel.id, artifact)
            return artifact

    return context.remembered(("map", base.kernel.id, context.settings.workloads, *names), find)


@contextmanager
def _replaced_if_broken(context: Context, config_id: str, commit: str) -> Iterator[None]:
    """A commit that does not build or boot makes way for the next fix's parent."""
    try:
        yield
    except KernelError:
        kernels.forget_base(context.db, config_id, commit)
        raise
