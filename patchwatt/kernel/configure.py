"""From a recipe to a `.config`, always from scratch, and remembered by what went into it."""

import re
from pathlib import Path

from patchwatt.files import atomically
from patchwatt.hashing import hash_of
from patchwatt.kernel.config import Options, format_options, parse_options
from patchwatt.kernel.kbuild import Kbuild
from patchwatt.kernel.recipe import Recipe
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.requirements import wanted_options
from patchwatt.progress import Progress

# Kconfig runs scripts to test the compiler, and the Makefiles choose the starting point.
_INPUT = re.compile(r".*Kconfig|Makefile$|scripts/|kernel/configs/|arch/x86/(?:configs/|Makefile)")


def is_config_input(path: str) -> bool:
    return bool(_INPUT.match(path))


def config_file_in(work_folder: Path, repository: Repository, recipe: Recipe) -> Path:
    """Where `configure` remembers its result."""
    files = repository.git("ls-tree", "-r", recipe.tree).splitlines()
    inputs = [line for line in files if is_config_input(line.partition("\t")[2])]
    return work_folder / "configs" / hash_of(inputs, recipe.adjustments)


def configure(kbuild: Kbuild, repository: Repository, recipe: Recipe, progress: Progress) -> Options:
    """Leaves the `.config` in the work folder, untouched if it was right."""
    current = kbuild.workspace.objects / ".config"
    remembered = config_file_in(kbuild.workspace.folder, repository, recipe)
    if not remembered.exists():
        progress("configuring")
        _make_config(kbuild, recipe, current)
        with atomically(remembered) as copy:
            copy.write_bytes(current.read_bytes())
    content = remembered.read_bytes()
    if not current.exists() or current.read_bytes() != content:
        current.write_bytes(content)
    return parse_options(content.decode())


def _make_config(kbuild: Kbuild, recipe: Recipe, current: Path) -> None:
    # Starting from the last .config would keep the values of options whose defaults have changed.
    current.unlink(missing_ok=True)
    for target in recipe.config.targets:
        kbuild.make(_spelling_of(target, kbuild.workspace.tree))
    start = parse_options(current.read_text()) if recipe.config.targets else {}
    current.write_text(format_options(wanted_options(recipe.config, start)))
    kbuild.make("olddefconfig")


def _spelling_of(target: str, tree: Path) -> str:
    rules = tree / "scripts/kconfig/Makefile"
    lacks_fragment_rule = rules.exists() and "%.config:" not in rules.read_text("latin-1")
    return "kvmconfig" if target == "kvm_guest.config" and lacks_fragment_rule else target
