"""Everything that decides a kernel's bytes, named by its hash."""

from dataclasses import asdict, dataclass

from patchwatt.errors import KernelError
from patchwatt.hashing import hash_of
from patchwatt.kernel.config import KernelConfig
from patchwatt.kernel.cures import Cure, cures_for
from patchwatt.kernel.layouts import LAYOUTS
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.requirements import RENAMED, REQUIREMENTS
from patchwatt.kernel.toolchains import Toolchain, series_of, toolchain_for
from patchwatt.outcomes import Outcome
from patchwatt.settings import Settings

FLAGS = (
    "ARCH=x86_64",
    "KBUILD_BUILD_TIMESTAMP=Thu Jan  1 00:00:00 UTC 2015",
    "KBUILD_BUILD_USER=patchwatt",
    "KBUILD_BUILD_HOST=patchwatt",
    "KBUILD_BUILD_VERSION=1",
    "LOCALVERSION=",
    # The versions of these tools would reach the config if they happened to be installed.
    "PAHOLE=false",
    "RUSTC=false",
    "BINDGEN=false",
    # kbuild's `gzip -9` takes seconds at every relink.
    "cmd_gzip=cat $(filter-out FORCE,$^) | gzip -n -f -1 > $@",
)
# Lines and inlining without types and variables: the same code and line table, in a third of the bytes to link and
# to keep. Before gcc 8 the line table has no statement marks at any level.
LINES_ONLY = "KCFLAGS=-g1"
STATEMENT_MARKS = " -gstatement-frontiers -ginline-points -gvariable-location-views"


@dataclass(frozen=True)
class Recipe:
    tree: str
    series: str
    """Such as `6.1`."""
    config: KernelConfig
    toolchain: Toolchain
    flags: tuple[str, ...]
    """Variables for make, as NAME=value."""
    cures: tuple[Cure, ...]

    @property
    def id(self) -> str:
        return hash_of(self.tree, self.family, self.adjustments)

    @property
    def adjustments(self) -> str:
        """What is forced on the config and the tree."""
        return hash_of([cure.remedy for cure in self.cures], [each.options for each in REQUIREMENTS], RENAMED)

    @property
    def family(self) -> str:
        """Recipes of one family share a work folder, so building them in a row is fastest."""
        config = (self.config.targets, self.config.text, self.config.own_text)
        return hash_of(self.series, config, asdict(self.toolchain), self.flags)


def recipe_for(settings: Settings, repository: Repository, commit: str, config: KernelConfig) -> Recipe:
    series = series_of(repository.release_of(commit))
    toolchain = toolchain_for(settings, series)
    cures = cures_for(repository, commit, series)
    return Recipe(repository.tree_of(commit), series, config, toolchain, _flags_for(toolchain), cures)


def recipes_for(
    settings: Settings, repository: Repository, pre: str, post: str, config: KernelConfig, layout: str | None = None
) -> tuple[Recipe, Recipe]:
    """Both sides of a comparison, with the same toolchain, flags and cures."""
    series = {commit: series_of(repository.release_of(commit)) for commit in (pre, post)}
    needed = {commit: cures_for(repository, commit, series[commit]) for commit in (pre, post)}
    cures = tuple(sorted({*needed[pre], *needed[post]}, key=lambda cure: cure.name))
    for cure in cures:
        # Across series the cure is one of thousands of changes, and leaving it out would stop the build.
        if series[pre] == series[post] and cure.overlaps(repository, pre, post):
            raise KernelError(
                Outcome.DID_NOT_COMPILE,
                f"This tree needs the cure {cure.name} ({cure.symptom}), which overlaps the change under test. "
                "With the cure, both sides would contain the change.",
            )
    toolchain = toolchain_for(settings, *series.values())
    flags = _flags_for(toolchain, layout)
    before, after = (
        Recipe(repository.tree_of(commit), series[commit], config, toolchain, flags, cures) for commit in (pre, post)
    )
    return before, after


def _flags_for(toolchain: Toolchain, layout: str | None = None) -> tuple[str, ...]:
    marks = STATEMENT_MARKS if toolchain.gcc_major >= 8 else ""
    return (*FLAGS, LINES_ONLY + marks + (f" {LAYOUTS[layout]}" if layout else ""))
