"""The kernel that screens a change: its release's base, which is the first that a fix needed, or its own parent."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from patchwatt.database import comparisons, kernels
from patchwatt.errors import KernelError
from patchwatt.kernel.build import configured_options
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.config import Options
from patchwatt.kernel.recipe import Recipe, recipe_for
from patchwatt.kernel.variant import Source
from patchwatt.plan import Plan
from patchwatt.prefilter.heat_map import HeatMap, heat_map_of
from patchwatt.prefilter.in_build import ParentBuild
from patchwatt.stages.context import Context
from patchwatt.stages.kernels import kernel_for, repository_with
from patchwatt.stages.profile import profiles_of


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


def map_of(context: Context, source: Source, build: ParentBuild, plan: Plan, paths: Sequence[str]) -> HeatMap:
    context = context.with_settings(guest_cpu=plan.guest_cpu)
    with _replaced_if_broken(context, source.config_id, build.base):
        (profiles,) = profiles_of(context, build.kernel, "", context.benchmarks(plan.benchmarks))
    return heat_map_of(context.artifacts, build.kernel, profiles, plan.run_seconds, paths)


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
