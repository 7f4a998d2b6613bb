"""Gives a job the kernels that it needs, building each only once, and gets their commits into its worker's mirror."""

from patchwatt.base.comparison import SIDES, Side
from patchwatt.base.errors import InfraError, UsageError, blaming
from patchwatt.kernel.build import build_kernel
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.fixes import isolate_fix
from patchwatt.kernel.recipe import Recipe, recipes_for
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.variant import Image, Source
from patchwatt.pipeline.cache.disk_budget import keep_cache_to_budget, keep_to_budget
from patchwatt.pipeline.context import Context
from patchwatt.pipeline.database import comparisons, kernels
from patchwatt.pipeline.database.comparisons import Comparison
from patchwatt.pipeline.database.connection import advisory_lock


def kernel_for(context: Context, repository: Repository, commit: str, recipe: Recipe) -> Kernel:
    with advisory_lock(context.db, recipe.id):
        if kernel := stored_kernel(context, recipe.id, whole=True):
            return kernel
        kernel = build_kernel(context.settings, context.artifacts, repository, commit, recipe, context.progress)
        kernels.save(context.db, kernel, recipe.toolchain.name)
    keep_to_budget(context)
    return kernel


def kernels_of(context: Context, comparison: Comparison, layout: str | None = None) -> dict[Side, Kernel]:
    """Also builds again what was cleaned up or damaged since the build job."""
    if stored := bootable_kernels(context, comparison, layout, whole=True):
        return stored
    built = {side: _kernel_of(context, comparison, side, layout) for side in SIDES}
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


def bootable_kernels(
    context: Context, comparison: Comparison, layout: str | None, *, whole: bool = False
) -> dict[Side, Kernel] | None:
    known = (comparison.pre_kernel, comparison.post_kernel)
    ids = comparisons.layouts(context.db, comparison.id)[layout] if layout else known
    pre, post = (stored_kernel(context, each, whole=whole) if each else None for each in ids)
    return {"pre": pre, "post": post} if pre and post else None


def stored_kernel(context: Context, kernel_id: str, *, whole: bool = False) -> Kernel | None:
    """Builds nothing. Only the `whole` kernel has its symbols fetched, which are most of its bytes."""
    if not (kernel := kernels.use(context.db, kernel_id)):
        return None
    files = kernels.artifacts_of(kernel) if whole else filter(None, (kernel.image, kernel.modules))
    if not all(map(context.artifacts.is_intact, files)):
        return None
    keep_cache_to_budget(context)
    return kernel


def share_commit(context: Context, repository: Repository, commit: str) -> None:
    """One that was made here, from a patch or a fix of several commits, and that no fetch would bring."""
    if repository.has_made(commit):
        context.artifacts.store.put_bytes(f"commits/{commit}", repository.export_commit(commit))


def repository_with(context: Context, source: str, *commits: str) -> Repository:
    """Give a parent before its child."""
    repository = context.repository(source)
    for commit in commits:
        _get_commit(context, repository, commit)
    return repository


def _kernel_of(context: Context, comparison: Comparison, side: Side, layout: str | None) -> Kernel:
    wanted = comparison.variant(side).kernel
    if isinstance(wanted, Image):
        if kernel := stored_kernel(context, wanted.image):
            return kernel
        raise UsageError("The stored copy of a kernel image is gone. Run `patchwatt compare` with the images again.")
    context, (pre, post) = with_toolchain(context, wanted), comparison.sources or (wanted, wanted)
    repository = repository_with(context, wanted.repository, pre.commit, post.commit)
    config = comparisons.get_config(context.db, wanted.config_id)
    recipe = recipes_for(context.settings, repository, pre.commit, post.commit, config, layout)[SIDES.index(side)]
    with blaming(side):
        return kernel_for(context, repository, wanted.commit, recipe)


def _get_commit(context: Context, repository: Repository, commit: str) -> None:
    def is_here() -> bool:
        return bool(repository.find_commits([commit]))

    if is_here():
        return
    exported = context.artifacts.store.get_bytes(f"commits/{commit}")
    if exported and repository.import_commit(commit, exported, lambda parent: _get_commit(context, repository, parent)):
        return
    repository.fetch(context.progress)
    # The same fix gives the same commit on every machine.
    if not is_here() and (fix := comparisons.fix_leading_to(context.db, repository.source, commit)):
        share_commit(context, repository, isolate_fix(repository, fix).post)
    if not is_here():
        try:
            repository.fetch_commits([commit], context.progress)  # Its branch may have been rewritten since.
        except InfraError as error:
            raise InfraError(
                f"No branch of {repository.name} has the commit {commit}, nor has the store. {error}"
            ) from None
