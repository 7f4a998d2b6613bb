"""The kernel that screens a change: its release's base, which is the first that a fix needed, or its own parent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from patchwatt.database import comparisons, kernels
from patchwatt.database.connection import advisory_lock
from patchwatt.errors import KernelError
from patchwatt.hashing import hash_of
from patchwatt.kernel.build import configured_options
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.config import Options
from patchwatt.kernel.recipe import Recipe, recipe_for
from patchwatt.kernel.variant import Source
from patchwatt.prefilter.heat_map import HeatMap, load_map, store_map
from patchwatt.prefilter.in_build import ParentBuild
from patchwatt.stages.context import Context
from patchwatt.stages.coverage import coverage_of, derived
from patchwatt.stages.kernels import kernel_for, repository_with


def base_for(context: Context, source: Source) -> ParentBuild:
    """The base of the parent's release. It is built if this is the release's first change."""
    release = context.repository(source.repository).release_of(source.commit).partition("-")[0]
    commit = kernels.base_commit(context.db, source.repository, release, source.config_id, source.commit)

    def find() -> Kernel:
        kernel = _kernel_at(context, source, commit)
        kernels.set_base_kernel(context.db, source.config_id, commit, kernel.id)
        return kernel

    kernel = context.remembered(("base", source.repository, source.config_id, commit), find)
    return _parent_build(context, source, kernel, commit)


def build_parent(context: Context, source: Source) -> ParentBuild:
    """For what the base cannot prove. The build job would need this kernel next."""
    return _parent_build(context, source, _kernel_at(context, source, source.commit), source.commit)


def options_at(context: Context, source: Source, commit: str) -> Options:
    repository, recipe = context.repository(source.repository), _recipe_at(context, source, commit)
    return configured_options(context.settings, repository, commit, recipe, context.progress)


def map_of(context: Context, source: Source, build: ParentBuild, names: Sequence[str]) -> HeatMap:
    benchmarks, kernel = context.benchmarks(names), build.kernel
    key = hash_of("map", kernel.id, {benchmark.name: benchmark.version for benchmark in benchmarks})
    with advisory_lock(context.db, key), _replaced_if_broken(context, source.config_id, build.base):
        if not (artifact := derived(context, key)):
            coverage = coverage_of(context, kernel, "", benchmarks)
            context.progress("mapping the kernel before the change")
            artifact = store_map(context.artifacts, kernel, coverage)
            kernels.save_derived(context.db, key, kernel.id, artifact)
    return load_map(context.artifacts, artifact)


def _parent_build(context: Context, source: Source, kernel: Kernel, commit: str) -> ParentBuild:
    repository, configure = context.repository(source.repository), partial(options_at, context, source, source.commit)
    return ParentBuild(repository, context.artifacts, kernel, commit, source.commit, configure)


def _kernel_at(context: Context, source: Source, commit: str) -> Kernel:
    repository = repository_with(context, source.repository, commit)
    with _replaced_if_broken(context, source.config_id, commit):
        return kernel_for(context, repository, commit, _recipe_at(context, source, commit))


def _recipe_at(context: Context, source: Source, commit: str) -> Recipe:
    config = comparisons.get_config(context.db, source.config_id)
    return recipe_for(context.settings, context.repository(source.repository), commit, config)


@contextmanager
def _replaced_if_broken(context: Context, config_id: str, commit: str) -> Iterator[None]:
    """A commit that does not build or boot makes way for the next fix's parent."""
    try:
        yield
    except KernelError:
        kernels.forget_base(context.db, config_id, commit)
        raise
