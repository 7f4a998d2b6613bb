"""Tier 1: changes to files that the build does not use."""

import re
from collections.abc import Sequence
from functools import lru_cache

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel
from patchwatt.kernel.config import Options, parse_options
from patchwatt.kernel.repository import Repository
from patchwatt.prefilter.config_options import options_for
from patchwatt.prefilter.used_files import used_files_of

_DOCUMENTATION = re.compile(r"Documentation/(?!Kconfig$).*|MAINTAINERS|CREDITS|README|.*\.rst")
_OTHER_ARCHITECTURE = re.compile(r"arch/(?!x86/)([^/]+)/")
_C_FILE = re.compile(r"(?!scripts/|tools/).*\.[ch]")
_FILES_NAMED = 3


def dismiss(
    repository: Repository, artifacts: Artifacts, base: Kernel, base_commit: str, files: Sequence[str]
) -> str | None:
    """Why the change is not in this build, or None if it may be."""
    if not files or not all(is_outside_build(repository, artifacts, base, base_commit, path) for path in files):
        return None
    paths = sorted(files, key=lambda path: not path.endswith(".c"))  # These can name their option.
    reasons = [_why(repository, artifacts, base, base_commit, path) for path in paths[:_FILES_NAMED]]
    others = [f"{len(paths) - _FILES_NAMED} more unused"] if len(paths) > _FILES_NAMED else []
    return "; ".join([*reasons, *others])


def is_outside_build(repository: Repository, artifacts: Artifacts, base: Kernel, base_commit: str, path: str) -> bool:
    """The build's records do not list all that it reads, and say nothing of a file that is newer than the base."""
    used = used_files_of(artifacts, base)
    if not used or path in used:
        return False
    if _DOCUMENTATION.fullmatch(path) or _OTHER_ARCHITECTURE.match(path):
        return True
    return bool(_C_FILE.fullmatch(path)) and path in _files_of(repository, base_commit)


def _why(repository: Repository, artifacts: Artifacts, base: Kernel, base_commit: str, path: str) -> str:
    if _DOCUMENTATION.fullmatch(path):
        return f"{path} is documentation"
    if architecture := _OTHER_ARCHITECTURE.match(path):
        return f"{path} is for the architecture {architecture[1]}"
    options, needed = options_of(artifacts, base.config), options_for(repository, base_commit, path)
    if missing := [name for name in needed if options.get(name.removeprefix("CONFIG_")) not in ("y", "m")]:
        return f"{path} is built only with {' and '.join(missing)}"
    return f"{path} is not {'compiled' if path.endswith('.c') else 'included'} in this build"


@lru_cache(maxsize=4)
def _files_of(repository: Repository, commit: str) -> frozenset[str]:
    return frozenset(repository.git("ls-tree", "-r", "-z", "--name-only", "--end-of-options", commit).split("\0"))


@lru_cache(maxsize=4)
def options_of(artifacts: Artifacts, config: str | None) -> Options:
    return parse_options(artifacts.path(config).read_text(errors="replace")) if config else {}
