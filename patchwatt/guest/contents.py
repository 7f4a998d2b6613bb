"""What goes into a guest's root, and the hash that names it."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from patchwatt.bundle import BUNDLE
from patchwatt.debian.archive import Archive
from patchwatt.debian.index import Package
from patchwatt.debian.install import index_libraries, install
from patchwatt.debian.root import Root, mode_for
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of, hash_of_file
from patchwatt.processes import output_of
from patchwatt.progress import Progress, silent
from patchwatt.protocol import END_MARK, START_MARK
from patchwatt.suite.catalog import Needs

AGENT_SOURCE = BUNDLE / "workers/guest/agent"
AGENT = "sbin/init"
MISSING = "etc/patchwatt/missing"
# Debian's packages and users' scripts take these for granted.
BASE_PACKAGES = frozenset(
    {"base-files", "base-passwd", "libc-bin", "netbase", "kmod", "util-linux", "dash", "bash", "coreutils"}
    | {"findutils", "grep", "sed", "mawk", "tar", "gzip"}
)
RECIPE = 1
"""Raise it when the same contents come to give another root."""

_FLAGS = ("-O2", "-Wall", "-Wextra", "-static", "-s", "-pthread", "-lm")
_AGENT_FLAGS = (
    *(*_FLAGS, "-no-pie", "-D_GNU_SOURCE", "-Wno-unused-parameter"),
    f"-DEND_MARK_OFFSET={END_MARK - START_MARK}",
    f"-Wl,--section-start=.marks={START_MARK:#x}",
)


@dataclass(frozen=True)
class Contents:
    packages: tuple[Package, ...]
    missing: dict[str, str]
    """The packages that were asked for and are left out, each with the reason."""
    files: dict[str, Path]
    id: str

    def fill(self, folder: Path, archive: Archive, progress: Progress = silent) -> Root:
        """The packages have been downloaded."""
        root = Root(folder)
        install(root, {package: archive.file_of(package) for package in self.packages}, progress)
        for name, reason in self.missing.items():
            root.write(f"{MISSING}/{name}", reason)
        for path, source in self.files.items():
            root.copy(path, source)
        index_libraries(root)
        return root


def downloaded(needs: Needs, archive: Archive, cache: Path) -> Contents:
    archive.download(contents_for(needs, archive, cache).packages)
    return contents_for(needs, archive, cache)  # Less what failed.


def contents_for(needs: Needs, archive: Archive, cache: Path) -> Contents:
    closures = archive.closures(BASE_PACKAGES | needs.packages)
    missing = {name: closure for name, closure in closures.items() if isinstance(closure, str)}
    for name in sorted(BASE_PACKAGES & missing.keys()):
        archive.forget_failures()  # With no image to keep unchanged, the next attempt may ask the mirror again.
        raise InfraError(f"The guest cannot do without {name}. {missing[name]}")
    chosen = {package.name: package for each in closures.values() if not isinstance(each, str) for package in each}
    packages = tuple(chosen[name] for name in sorted(chosen))
    files = _compiled({AGENT: AGENT_SOURCE, **needs.programs}, cache / "programs") | dict(needs.files)
    hashes = {path: (hash_of_file(source), mode_for(source)) for path, source in files.items()}
    return Contents(packages, missing, files, hash_of(RECIPE, [each.sha256 for each in packages], [*missing], hashes))


def key_of(needs: Needs, release: str) -> str:
    """Of what is asked for. Unlike an image's id, it depends on no mirror and no compiler."""
    sources = {AGENT: AGENT_SOURCE, **needs.programs}
    programs = {path: (_inputs_of(source), _flags_for(source)) for path, source in sources.items()}
    files = {path: (hash_of_file(source), mode_for(source)) for path, source in needs.files.items()}
    return hash_of(RECIPE, release, sorted(BASE_PACKAGES | needs.packages), programs, files)


def compile_agent(target: Path) -> None:
    _compile(AGENT_SOURCE, target, _AGENT_FLAGS)


def _compiled(sources: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    compiler = output_of(["gcc", "--version"]).splitlines()[0]

    def program_of(source: Path) -> Path:
        flags = _flags_for(source)
        program = folder / hash_of(_inputs_of(source), compiler, flags)
        if not (program.exists() and program.stat().st_size):
            with atomically(program) as partial:
                _compile(source, partial, flags)
        return program

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(sources, pool.map(program_of, sources.values()), strict=True))


def _flags_for(source: Path) -> Sequence[str]:
    return _AGENT_FLAGS if source == AGENT_SOURCE else _FLAGS


def _inputs_of(source: Path) -> list[str]:
    files = _c_files(source)
    return [hash_of_file(each) for each in (*files, *sorted(files[0].parent.glob("*.h")))]


def _c_files(source: Path) -> list[Path]:
    return sorted(source.glob("*.c")) if source.is_dir() else [source]


def _compile(source: Path, target: Path, flags: Sequence[str]) -> None:
    try:
        output_of(["gcc", "-o", target, *_c_files(source), *flags])
    except InfraError as error:
        if "cannot find -lc" in str(error):
            raise InfraError("gcc cannot link statically. Install the static C library (glibc-static).") from error
        if not source.is_relative_to(BUNDLE / "workers") and "error" in str(error):
            raise UsageError(f"{source} does not compile. {error}") from None
        raise
