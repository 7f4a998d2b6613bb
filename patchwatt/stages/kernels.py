"""Gives a stage the kernels that it needs, building each only once."""

from collections.abc import Callable

from patchwatt.database import comparisons, kernels
from patchwatt.database.comparisons import Comparison
from patchwatt.database.connection import advisory_lock
from patchwatt.errors import UsageError
from patchwatt.kernel.build import build_kernel
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.recipe import Recipe, recipes_for
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.variant import Image, Source
from patchwatt.sides import SIDES, Side, blaming
from patchwatt.stages.commits import repository_with
from patchwatt.stages.context import Context
from patchwatt.stages.disk_budget import keep_cache_to_budget, keep_to_budget

Files = Callable[[Kernel], list[str]]


def kernel_for(context: Context, repository: Repository, commit: str, recipe: Recipe) -> Kernel:
    with advisory_lock(context.db, recipe.id):
        if kernel := _stored(context, recipe.id):
            return kernel
        kernel = build_kernel(context.settings, context.artifacts, repository, commit, recipe, context.progress)
        kernels.save(context.db, kernel, recipe.toolchain.name)
    keep_to_budget(context)
    return kernel


def kernels_of(context: Context, comparison: Comparison, layout: str | None = None) -> dict[Side, Kernel]:
    """Also builds again what was cleaned up or damaged since the build job."""
    if stored := _both_stored(context, comparison, layout, kernels.artifacts_of):
        return stored
    built = {side: _obtain(context, comparison, side, layout) for side in SIDES}
    comparisons.set_kernels(context.db, comparison.id, built["pre"].id, built["post"].id, layout)
    return built


def why_configs_agree(context: Context, comparison: Comparison, built: dict[Side, Kernel]) -> str | None:
    """If only the configs differ, and kconfig made one of them, measuring would call an ignored option free."""
    pre, post = built["pre"], built["post"]
    if comparison.has_one_kernel or comparison.files or comparison.pre.options != comparison.post.options:
        return None
    if pre.config != post.config or len({kernels.toolchain_of(context.db, each.id) for each in (pre, post)}) > 1:
        return None
    return " ".join(["Both sides end with the same .config.", *dict.fromkeys(pre.warnings + post.warnings)])


def with_toolchain(context: Context, source: Source) -> Context:
    return context.with_settings(toolchain=source.toolchain or context.settings.toolchain)


def _obtain(context: Context, comparison: Comparison, side: Side, layout: str | None) -> Kernel:
    wanted = comparison.variant(side).kernel
    if isinstance(wanted, Image):
        if kernel := _stored(context, wanted.image):
            return kernel
        raise UsageError("The stored copy of a kernel image is gone. Run `patchwatt compare` with the images again.")
    context, (pre, post) = with_toolchain(context, wanted), comparison.sources or (wanted, wanted)
    repository = repository_with(context, wanted.repository, pre.commit, post.commit)
    config = comparisons.get_config(context.db, wanted.config_id)
    recipe = recipes_for(context.settings, repository, pre.commit, post.commit, config, layout)[SIDES.index(side)]
    with blaming(side):
        return kernel_for(context, repository, wanted.commit, recipe)


def bootable_kernels(context: Context, comparison: Comparison, layout: str | None) -> dict[Side, Kernel] | None:
    """Builds nothing, and fetches no symbols, which are most of a kernel's bytes."""
    return _both_stored(context, comparison, layout, kernels.boot_files_of)


def _both_stored(
    context: Context, comparison: Comparison, layout: str | None, files: Files
) -> dict[Side, Kernel] | None:
    known = (comparison.pre_kernel, comparison.post_kernel)
    if layout:
        known = comparisons.layouts(context.db, comparison.id)[layout]
    pre, post = (_stored(context, kernel_id, files) for kernel_id in known)
    return {"pre": pre, "post": post} if pre and post else None


def _stored(context: Context, kernel_id: str | None, files: Files = kernels.artifacts_of) -> Kernel | None:
    kernel = kernels.use(context.db, kernel_id) if kernel_id else None
    if not (kernel and all(map(context.artifacts.is_intact, files(kernel)))):
        return None
    keep_cache_to_budget(context)
    return kernel
