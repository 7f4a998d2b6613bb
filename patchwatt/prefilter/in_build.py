"""Tier 1: changes to files that the build of their parent does not use."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.build import CONFIG_INPUT
from patchwatt.kernel.built import Kernel, options_of, used_files_of
from patchwatt.kernel.change import FileChange
from patchwatt.kernel.config import Options
from patchwatt.kernel.repository import Repository
from patchwatt.prefilter.build_rules import OTHER_ARCHITECTURE, Includers, missing_options
from patchwatt.prefilter.c_source import options_hiding

USER_PROGRAM = re.compile(r"tools/(?!(objtool|lib|include|arch|build|scripts|bpf)/)[^/]+/")
"""The excepted folders hold programs that the build runs on the kernel."""
_DOCUMENTATION = re.compile(r"Documentation/(?!Kconfig$).*|MAINTAINERS|CREDITS|README|.*\.rst")
_C_FILE = re.compile(r"(?!scripts/|tools/).*\.[ch]")
_SOURCE = re.compile(r"(?!scripts/|tools/).*\.([chS]|rs)")
_INCLUDED_BY_GENERATED_FILES = ("arch/x86/include/", "include/asm-generic/", "include/uapi/asm-generic/")
_DIRECTIVE = re.compile(rb"^[ \t]*#(?:[^\n\\]|\\.)*", re.MULTILINE | re.DOTALL)
_FILES_NAMED = 3


@dataclass(frozen=True)
class ParentBuild:
    """What a kernel that was built from `base` proves about the build of `parent`, which may be the same commit."""

    repository: Repository
    artifacts: Artifacts
    kernel: Kernel
    base: str
    parent: str
    configure_parent: Callable[[], Options]

    def dismissal(self, files: Sequence[str]) -> str | None:
        """Why the parent's build uses none of the files. None if that is not proven."""
        if not (files and all(map(self.may_be_unused, files)) and all(map(self._is_proven_unused, files))):
            return None
        paths = sorted(files, key=lambda path: not path.endswith(".c"))  # These can name their option.
        others = [f"{len(paths) - _FILES_NAMED} more unused"] if len(paths) > _FILES_NAMED else []
        return "; ".join([*map(self._why, paths[:_FILES_NAMED]), *others])

    def may_be_unused(self, path: str) -> bool:
        """Certain if it `is_same_kernel`. The build's records list no Makefile, and no file that a change adds."""
        if not self.used or path in self.used:
            return False
        return _is_foreign(path) or (bool(_C_FILE.fullmatch(path)) and self._read(path) is not None)

    @property
    def is_same_kernel(self) -> bool:
        return not self._differing_in_build

    @property
    def used(self) -> Collection[str]:
        return used_files_of(self.artifacts, self.kernel)

    @cached_property
    def options(self) -> Options:
        if any(map(CONFIG_INPUT.match, self._differing_in_build)):
            return self.configure_parent()
        return options_of(self.artifacts, self.kernel.config)

    @cached_property
    def _differing(self) -> list[str]:
        if self.base == self.parent:
            return []
        return self.repository.git("diff-tree", "-r", "-z", "--name-only", self.base, self.parent).split("\0")[:-1]

    @cached_property
    def _differing_in_build(self) -> list[str]:
        def is_outside(path: str) -> bool:
            if path.endswith(".h") and self.repository.read(self.base, path) is None and not _is_foreign(path):
                return posixpath.basename(path) not in used_names  # or it may be found in place of that one
            return _is_foreign(path) or bool(_C_FILE.fullmatch(path) or USER_PROGRAM.match(path))

        used_names = {posixpath.basename(path) for path in self.used} if self._differing else set()
        return [path for path in self._differing if path in self.used or not is_outside(path)]

    @cached_property
    def _uses_same_files(self) -> bool:
        """Only C code differs: no Makefile, no Kconfig and no line for the preprocessor."""
        return all(path in self.used and _C_FILE.fullmatch(path) for path in self._differing_in_build) and all(
            _DIRECTIVE.findall(self.repository.read(self.base, path) or b"")
            == _DIRECTIVE.findall(self._read(path) or b"#gone")
            for path in self._differing_in_build
        )

    @cached_property
    def _includers(self) -> Includers:
        return Includers(self.repository, self.base, self.parent, self._differing)

    def _is_proven_unused(self, path: str) -> bool:
        """Else by the parent's own Makefiles and config, for the file and for all that may include it."""
        if self._uses_same_files or _DOCUMENTATION.fullmatch(path):
            return True
        waiting, seen = [path], {path}
        while waiting:
            if (file := waiting.pop()) in self.used or file.startswith(_INCLUDED_BY_GENERATED_FILES):
                return False
            includers = set(self._includers.of(file))
            is_only_included = file.endswith(".h") and includers
            if not (is_only_included or _is_foreign(file) or USER_PROGRAM.match(file) or self._missing_options(file)):
                return False
            waiting += includers - seen
            seen |= includers
        return True

    def _missing_options(self, path: str) -> list[str]:
        return missing_options(self.repository, self.parent, path, self.options)

    def _why(self, path: str) -> str:
        if _DOCUMENTATION.fullmatch(path):
            return f"{path} is documentation"
        if architecture := OTHER_ARCHITECTURE.match(path):
            return f"{path} is for the architecture {architecture[1]}"
        if missing := self._missing_options(path):
            return f"{path} is built only with {' and '.join(missing)}"
        return f"{path} is not {'compiled' if path.endswith('.c') else 'included'} in this build"

    def _read(self, path: str) -> bytes | None:
        return self.repository.read(self.parent, path)


def how_to_build(
    repository: Repository, pre: str, post: str, file: FileChange, options: Options, *, is_used: bool
) -> str | None:
    """None if the build has all of the file's changed lines, or if they are no code of any kernel."""
    if not _SOURCE.fullmatch(file.path) or _DOCUMENTATION.fullmatch(file.path):
        return None
    if OTHER_ARCHITECTURE.match(file.path) and not is_used:
        return f"{file.path} is not for x86-64, the only architecture that patchwatt builds"
    needed = []
    for commit, lines in ((post, file.post_lines), (pre, file.pre_lines)):
        if (source := repository.read(commit, file.path)) is not None:
            needed += [] if is_used else missing_options(repository, commit, file.path, options)
            needed += options_hiding(source.decode("latin-1"), lines, options)
    if needed:
        return f"{file.path} needs {' and '.join(f'{name}=y' for name in dict.fromkeys(needed))}"
    return None if is_used else f"{file.path} needs the options of the code that uses it"


def _is_foreign(path: str) -> bool:
    return bool(_DOCUMENTATION.fullmatch(path) or OTHER_ARCHITECTURE.match(path))
