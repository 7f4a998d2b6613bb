"""Makes a comparison out of two commits, or out of the two sides as a user names them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from patchwatt.database import comparisons, given, kernels
from patchwatt.database.comparisons import Comparison
from patchwatt.errors import UsageError
from patchwatt.hashing import hash_of
from patchwatt.kernel.built import Kernel, require_kernel
from patchwatt.kernel.change import change_between
from patchwatt.kernel.config import is_bundled, load_config
from patchwatt.kernel.patches import apply_patches, commit_work_tree
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.series import STANDARD_INPUT, read_series
from patchwatt.kernel.toolchains import own_toolchain
from patchwatt.stages.commits import share_commits
from patchwatt.stages.context import Context
from patchwatt.stages.diffs import share_diff
from patchwatt.text import storable

HEAD = "HEAD"
LONGEST_NAME = 200
LONGEST_OPTIONS = 1500
"""Linux cuts its command line at 2,048 bytes, and some of those are ours."""


@dataclass(frozen=True)
class Sides:
    """With neither `post`, patches nor images, the second side is the work tree."""

    pre: str | None = None
    post: str | None = None
    patches: tuple[Path, ...] = ()
    pre_image: Path | None = None
    post_image: Path | None = None
    pre_options: str = ""
    post_options: str = ""
    name: str | None = None

    def __post_init__(self) -> None:
        if self.name and len(self.name) > LONGEST_NAME:
            raise UsageError(f"--name has {len(self.name):,} characters, and may have {LONGEST_NAME}.")
        if max(len(storable(each).encode()) for each in (self.pre_options, self.post_options)) > LONGEST_OPTIONS:
            raise UsageError(f"A side's boot options may have {LONGEST_OPTIONS:,} bytes. Linux would cut off more.")


def of_commits(repository: Repository, config_id: str, pre: str, post: str, name: str, subject: str) -> Comparison:
    """Named by its trees, so the same change is one comparison whichever commits or CVEs lead to it."""
    return Comparison(
        id=hash_of(repository.tree_of(pre), repository.tree_of(post), config_id),
        name=name,
        subject=storable(subject),
        repository=repository.source,
        config_id=config_id,
        pre_commit=pre,
        post_commit=post,
        files=[storable(file.path) for file in change_between(repository, pre, post)],
        place=_place_in_history(repository, pre),
    )


def of_sides(context: Context, sides: Sides) -> Comparison:
    comparison = _of_images(context, sides) if sides.pre_image or sides.post_image else _of_refs(context, sides)
    pre, post = (storable(" ".join(options.split())) for options in (sides.pre_options, sides.post_options))
    if pre or post:
        comparison = replace(comparison, id=hash_of(comparison.id, pre, post), pre_options=pre, post_options=post)
    if pre != post and not comparison.files:
        comparison = replace(comparison, name=post or f"without {pre}")
    return replace(comparison, name=storable((sides.name or "").strip() or comparison.name[:LONGEST_NAME].strip()))


def share(context: Context, repository: Repository, comparison: Comparison) -> None:
    """Stores what machines without this mirror need. Call it before the comparison is in the database."""
    assert comparison.source
    share_commits(context, repository, comparison.source.pre, comparison.source.post)
    share_diff(context, comparison)


def config_from(context: Context) -> str:
    settings = context.settings
    toolchain = own_toolchain(settings).name if settings.toolchain or settings.build_container else None
    config_id = comparisons.add_config(context.db, load_config(*settings.config), toolchain)
    files = [each if is_bundled(each) else Path(each).expanduser() for each in settings.config]
    given.remember(context.db, config_id, files)
    return config_id


def open_repository(context: Context) -> Repository:
    if context.settings.repository is None:
        raise UsageError(f"Name the kernel clone with --tree, or as `repository` in {context.settings.file}.")
    return context.repository(context.settings.repository)


def _place_in_history(repository: Repository, commit: str) -> list[int]:
    """Kernels that are built in this order differ little from one to the next."""
    release = [int(number) for number in re.findall(r"\d{1,9}", repository.release_of(commit))]
    return [*release, repository.commit(commit).date]


def _of_refs(context: Context, sides: Sides) -> Comparison:
    if sides.post and sides.patches:
        raise UsageError("Give only one of --post REF and --patch FILE.")
    if sides.post and not sides.pre:
        raise UsageError(f"Name the other side too, such as --pre {sides.post}~ for its parent.")
    config_id = config_from(context)
    repository = open_repository(context)
    pre, post, name = (_patched if sides.patches else _named if sides.post else _edited)(repository, sides)
    comparison = of_commits(repository, config_id, pre, post, name, repository.subject_of(post) if pre != post else "")
    share(context, repository, comparison)
    if sides.patches:
        given.remember(context.db, hash_of(pre, post), sides.patches)
    return comparison


def _named(repository: Repository, sides: Sides) -> tuple[str, str, str]:
    pre, post = repository.resolve(sides.pre or HEAD), repository.resolve(sides.post or HEAD)
    return pre, post, f"{pre[:12]}..{post[:12]}" if pre != post else f"{pre[:12]} against itself"


def _patched(repository: Repository, sides: Sides) -> tuple[str, str, str]:
    series, first = read_series(repository.git, sides.patches), sides.patches[0]
    base = None if sides.pre else series.base_commit
    if base and not repository.find_commits([base]):
        raise UsageError(f"The series is based on {base[:12]}, which {repository.name} lacks. Fetch it, or give --pre.")
    if base and series.has_prerequisites:
        raise UsageError(f"The series needs other patches on {base[:12]}. Give --pre, a commit that has them.")
    pre = repository.resolve(sides.pre or base or HEAD)
    post = apply_patches(repository, pre, series.patches)
    return pre, post, repository.subject_of(post) if first == STANDARD_INPUT else first.absolute().name


def _edited(repository: Repository, sides: Sides) -> tuple[str, str, str]:
    if sides.pre_options.split() != sides.post_options.split():  # The options are the change, so the kernel is one.
        commit = sides.pre or commit_work_tree(repository)
        return _named(repository, replace(sides, pre=commit, post=commit))
    if (post := commit_work_tree(repository)) != repository.resolve(HEAD):
        return repository.resolve(sides.pre or HEAD), post, "uncommitted changes"
    pre, _, name = _named(repository, sides)
    if pre == post:
        raise UsageError(
            f"{repository.name} has no uncommitted changes. Name the change with --post REF or --patch FILE, "
            "or give --pre HEAD~ for the last commit."
        )
    return pre, post, name


def _of_images(context: Context, sides: Sides) -> Comparison:
    if not (sides.pre_image and sides.post_image) or sides.pre or sides.post or sides.patches:
        raise UsageError("Give both --pre-image and --post-image, and no --pre, --post or --patch beside them.")
    pre, post = _ready_kernel(context, sides.pre_image), _ready_kernel(context, sides.post_image)
    name = f"{sides.pre_image.name}..{sides.post_image.name}"
    return Comparison(id=hash_of(pre, post), name=name, pre_kernel=pre, post_kernel=post)


def _ready_kernel(context: Context, image: Path) -> str:
    require_kernel(image)
    digest = context.artifacts.add_file(image)
    kernels.save(context.db, Kernel(id=digest, image=digest), toolchain=None)
    given.remember(context.db, digest, [image])
    return digest
