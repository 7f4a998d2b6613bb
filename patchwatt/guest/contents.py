"""What goes into a guest's root beside Debian's packages, and the hash of all that is asked for."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import BUNDLE, atomically, hash_of, hash_of_file
from patchwatt.base.processes import output_of
from patchwatt.guest.debian.root import mode_for
from patchwatt.guest.protocol import END_MARK, START_MARK
from patchwatt.guest.suite.catalog import Needs

AGENT_SOURCE = BUNDLE / "workers/guest/agent"
AGENT = "sbin/init"
# Debian's packages and users' scripts take these for granted.
BASE_PACKAGES = frozenset(
    {"base-files", "base-passwd", "libc-bin", "netbase", "kmod", "util-linux", "dash", "bash", "coreutils"}
    | {"findutils", "grep", "sed", "mawk", "tar", "gzip"}
)
RECIPE = 2
"""Raise it when the same contents come to give another root."""

_FLAGS = ("-O2", "-Wall", "-Wextra", "-static", "-s", "-pthread", "-lm")
_AGENT_FLAGS = (
    *(*_FLAGS, "-no-pie", "-D_GNU_SOURCE", "-Wno-unused-parameter"),
    f"-DEND_MARK_OFFSET={END_MARK - START_MARK}",
    f"-Wl,--section-start=.marks={START_MARK:#x}",
)


def key_of(needs: Needs, release: str) -> str:
    """Of what is asked for. Unlike an image's id, it depends on no mirror and no compiler."""
    sources = {AGENT: AGENT_SOURCE, **needs.programs}
    programs = {path: (_inputs_of(source), _flags_for(source)) for path, source in sources.items()}
    return hash_of(RECIPE, release, sorted(BASE_PACKAGES | needs.packages), programs, hashes_of(needs.files))


def hashes_of(files: Mapping[str, Path]) -> dict[str, tuple[str, int]]:
    return {path: (hash_of_file(source), mode_for(source)) for path, source in files.items()}


def files_for(needs: Needs, folder: Path) -> dict[str, Path]:
    """By their paths in the guest. The programs are compiled into the folder."""
    compiler, sources = output_of(["gcc", "--version"]).splitlines()[0], {AGENT: AGENT_SOURCE, **needs.programs}

    def program_of(source: Path) -> Path:
        if not (program := folder / hash_of(_inputs_of(source), compiler, _flags_for(source))).exists():
            with atomically(program) as partial:
                compile_program(source, partial)
        return program

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(sources, pool.map(program_of, sources.values()), strict=True)) | dict(needs.files)


def _flags_for(source: Path) -> Sequence[str]:
    return _AGENT_FLAGS if source == AGENT_SOURCE else _FLAGS


def _inputs_of(source: Path) -> list[str]:
    files = _c_files(source)
    return [hash_of_file(each) for each in (*files, *sorted(files[0].parent.glob("*.h")))]


def _c_files(source: Path) -> list[Path]:
    return sorted(source.glob("*.c")) if source.is_dir() else [source]


def compile_program(source: Path, target: Path) -> None:
    try:
        output_of(["gcc", "-o", target, *_c_files(source), *_flags_for(source)])
    except InfraError as error:
        if "cannot find -lc" in str(error):
            raise InfraError("gcc cannot link statically. Install the static C library (glibc-static).") from error
        if not source.is_relative_to(BUNDLE / "workers") and "error" in str(error):
            raise UsageError(f"{source} does not compile. {error}") from None
        raise
