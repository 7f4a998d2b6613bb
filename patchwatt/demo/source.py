"""Where the demo's two Linux releases come from: a folder that the user names, else apt, else kernel.org."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from patchwatt.demo import apt, kernel_org
from patchwatt.errors import InfraError, UsageError
from patchwatt.kernel.repository import release_in
from patchwatt.progress import Progress

OLD, NEW = "6.1.170", "6.1.176"
PACKAGE = "linux-source-6.1"
PACKAGE_VERSIONS = (f"{OLD}-3", f"{NEW}-1")

_SUFFIXES = (".deb", ".tar.xz", ".tar.gz", ".tgz", ".tar")
_CURE = f"Put linux-{OLD}.tar.xz and linux-{NEW}.tar.xz in a folder and name it with --source."


@dataclass(frozen=True)
class Releases:
    """Each is a tarball, a Debian package or an unpacked tree."""

    old: Path
    new: Path
    origin: str


def obtain_releases(downloads: Path, folder: Path | None, progress: Progress, kernel_org_url: str) -> Releases:
    """A download that was finished before is used again."""
    if folder is not None:
        folder = folder.expanduser().absolute()
        return Releases(_find_in(folder, OLD), _find_in(folder, NEW), f"the folder {folder}")
    downloads.mkdir(parents=True, exist_ok=True)
    try:
        old, new = apt.download(PACKAGE, PACKAGE_VERSIONS, downloads, progress)
        return Releases(old, new, f"Debian's {PACKAGE} {' and '.join(PACKAGE_VERSIONS)}")
    except InfraError as error:
        why_not_apt = str(error).splitlines()[-1]
    shutil.rmtree(downloads / apt.SCRATCH, ignore_errors=True)
    try:
        names = [f"linux-{release}.tar.xz" for release in (OLD, NEW)]
        old, new = kernel_org.download(kernel_org_url, names, downloads, progress)
    except InfraError as error:
        raise InfraError(
            f"Could not get the source of Linux {OLD} and {NEW}.\n"
            f"apt: {why_not_apt}\n{kernel_org_url}: {error}\n{_CURE}"
        ) from error
    return Releases(old, new, f"the tarballs of {OLD} and {NEW} at {kernel_org_url}")


def _find_in(folder: Path, release: str) -> Path:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read the folder {folder}: {error.strerror}. {_CURE}") from error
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
    raise UsageError(f"{folder} holds no tarball, {PACKAGE} package or unpacked tree of Linux {release}. {_CURE}")
