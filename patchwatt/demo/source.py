"""The demo's two Linux releases: from a folder that the user names, else apt, else kernel.org, and their files."""

import os
import re
import shutil
import subprocess
import tarfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from patchwatt.demo import download
from patchwatt.errors import InfraError, UsageError
from patchwatt.kernel.repository import release_in
from patchwatt.processes import Command, child
from patchwatt.progress import Progress

LARGEST_FILE_MB = 100
LARGEST_RELEASE_MB = 4000

PLAIN, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
OLD, NEW = "6.1.170", "6.1.176"
PACKAGE = "linux-source-6.1"
PACKAGE_VERSIONS = (f"{OLD}-3", f"{NEW}-1")

# From the file `$0` to a plain tar stream, in other processes so that they run beside ours.
_GUNZIP = 'gzip -dcf < "$0"'
_UNPACKERS = {
    ".xz": 'xz -dcT2 < "$0"',
    ".deb": 'dpkg-deb --fsys-tarfile "$0" | tar -xOf - --wildcards "./usr/src/linux-source-*.tar.xz" | xz -dcT2',
}
_SUFFIXES = (".deb", ".tar.xz", ".tar.gz", ".tgz", ".tar")
_ADVICE = f"Put linux-{OLD}.tar.xz and linux-{NEW}.tar.xz in a folder and name it with --source."


@dataclass(frozen=True)
class File:
    path: str
    mode: int
    """As git writes it."""
    content: bytes


def files_of(release: Path) -> Generator[File, None, None]:
    """As a stream. Unpacking 78,000 files would take longer than all the rest."""
    if release.is_dir():
        yield from _files_in_tree(release)
        return
    if not os.access(release, os.R_OK):
        raise UsageError(f"You may not read {release}. Change its permissions.")
    damaged = UsageError(f"{release} is cut short, damaged or not Linux source. Download it again.")
    command: Command = ["bash", "-o", "pipefail", "-c", _UNPACKERS.get(release.suffix, _GUNZIP), release.absolute()]
    with child(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, pipesize=2**18) as unpacker:
        try:
            with tarfile.open(fileobj=unpacker.stdout, mode="r|") as archive:
                yield from _files_in_archive(release, archive)
        except tarfile.TarError as error:
            raise damaged from error
        while unpacker.stdout and unpacker.stdout.read(2**16):  # The checksum comes last.
            pass
        if unpacker.wait():
            raise damaged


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


@dataclass(frozen=True)
class Releases:
    """Each is a tarball, a Debian package or an unpacked tree."""

    old: Path
    new: Path
    origin: str


def obtain_releases(downloads: Path, folder: Path | None, progress: Progress) -> Releases:
    """A download that was finished before is used again."""
    if folder is not None:
        folder = folder.expanduser().absolute()
        return Releases(_find_in(folder, OLD), _find_in(folder, NEW), f"the folder {folder}")
    downloads.mkdir(parents=True, exist_ok=True)
    try:
        old, new = download.from_apt(PACKAGE, PACKAGE_VERSIONS, downloads, progress)
        return Releases(old, new, f"Debian's {PACKAGE} {' and '.join(PACKAGE_VERSIONS)}")
    except InfraError as error:
        why_not_apt = str(error).splitlines()[-1]
    shutil.rmtree(downloads / download.APT_SCRATCH, ignore_errors=True)
    try:
        names = [f"linux-{release}.tar.xz" for release in (OLD, NEW)]
        old, new = download.from_kernel_org(names, downloads, progress)
    except InfraError as error:
        raise InfraError(
            f"Could not get the source of Linux {OLD} and {NEW}.\n"
            f"apt: {why_not_apt}\n{download.KERNEL_ORG}: {error}\n{_ADVICE}"
        ) from error
    return Releases(old, new, f"the tarballs of {OLD} and {NEW} at {download.KERNEL_ORG}")


def _find_in(folder: Path, release: str) -> Path:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read the folder {folder}: {error.strerror}. {_ADVICE}") from error
    named = [entry for entry in entries if re.search(rf"^linux.*[-_]{re.escape(release)}(?!\d)", entry.name)]
    for suffix in _SUFFIXES:
        for entry in named:
            is_other_package = suffix == ".deb" and not entry.name.startswith("linux-source")
            if entry.name.endswith(suffix) and entry.is_file() and not is_other_package:
                return entry
    for entry in entries:
        if os.access(entry / "Makefile", os.R_OK) and release_in((entry / "Makefile").read_bytes()) == release:
            if (entry / ".config").exists():
                raise UsageError(f"{entry} has been built in. Run `make mrproper` there, or use its tarball.")
            return entry
    raise UsageError(f"{folder} holds no tarball, {PACKAGE} package or unpacked tree of Linux {release}. {_ADVICE}")
