"""The files of a release, read as a stream. Unpacking 78,000 files would take longer than all the rest."""

import os
import subprocess
import tarfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from patchwatt.errors import UsageError
from patchwatt.processes import Command, child

LARGEST_FILE_MB = 100
LARGEST_RELEASE_MB = 4000

PLAIN, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000


@dataclass(frozen=True)
class File:
    path: str
    mode: int
    """As git writes it."""
    content: bytes


def files_of(release: Path) -> Generator[File, None, None]:
    if release.is_dir():
        yield from _files_in_tree(release)
        return
    with _unpacked(release) as (stream, finish):
        try:
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                yield from _files_in_archive(release, archive)
        except tarfile.TarError as error:
            raise _damaged(release) from error
        finish()


def _unpackers(release: Path) -> list[Command]:
    """The commands that turn the file into a plain tar stream."""
    unxz = ["xz", "--decompress", "--stdout", "--threads=2"]
    if release.suffix == ".deb":
        inner_tarball = ["tar", "-xOf", "-", "--wildcards", "./usr/src/linux-source-*.tar.xz"]
        return [["dpkg-deb", "--fsys-tarfile", release.absolute()], inner_tarball, unxz]
    return [unxz if release.suffix == ".xz" else ["gzip", "--decompress", "--stdout", "--force"]]


@contextmanager
def _unpacked(release: Path) -> Iterator[tuple[IO[bytes], Callable[[], None]]]:
    """The tar stream, and a function that waits for every unpacker to succeed."""
    if not os.access(release, os.R_OK):
        raise UsageError(f"You may not read {release}. Change its permissions.")
    with ExitStack() as running:
        stream: Any = running.enter_context(release.open("rb"))
        processes = []
        for command in _unpackers(release):
            pipes = {"stdin": stream, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            processes.append(running.enter_context(child(command, pipesize=2**18, **pipes)))
            stream.close()
            stream = processes[-1].stdout

        def finish() -> None:
            while stream.read(2**16):
                pass
            if any(process.wait() for process in processes):
                raise _damaged(release)

        yield stream, finish


def _damaged(release: Path) -> UsageError:
    return UsageError(f"{release} is cut short, damaged or not Linux source. Download it again.")


def _files_in_archive(release: Path, archive: tarfile.TarFile) -> Iterator[File]:
    for member in archive:
        top, *parts = member.name.split("/")
        if member.isdir() or ".git" in parts:
            continue
        if not parts or {"", ".."} & {top, *parts} or "." in parts or not (member.isfile() or member.issym()):
            raise UsageError(f"{release} is not a release of Linux: it holds {member.name!r}. Download it again.")
        if member.size > LARGEST_FILE_MB * 2**20 or member.offset > LARGEST_RELEASE_MB * 2**20:
            raise UsageError(
                f"{release} unpacks to over {LARGEST_RELEASE_MB} MB, or holds a file of over {LARGEST_FILE_MB} MB. "
                "No release of Linux does. Download it again."
            )
        if member.issym():
            yield File("/".join(parts), LINK, os.fsencode(member.linkname))
        elif content := archive.extractfile(member):
            yield File("/".join(parts), _mode_of(member.mode), content.read())


def _files_in_tree(tree: Path, prefix: str = "") -> Iterator[File]:
    for entry in sorted(tree.iterdir()):
        path = prefix + entry.name
        if entry.name == ".git":
            continue
        if entry.is_symlink():
            yield File(path, LINK, os.fsencode(os.readlink(entry)))  # noqa: PTH115 - Path would normalise the target
        elif entry.is_dir():
            yield from _files_in_tree(entry, f"{path}/")
        elif entry.is_file():
            yield File(path, _mode_of(entry.stat().st_mode), entry.read_bytes())


def _mode_of(permissions: int) -> int:
    return EXECUTABLE if permissions & 0o100 else PLAIN
