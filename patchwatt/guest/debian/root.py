"""A guest's root in a folder: packages unpacked, and the little of their install scripts' work that programs need."""

import lzma
import os
import re
import shutil
import tarfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from debian.arfile import ArError
from debian.debfile import DebFile

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.processes import output_of
from patchwatt.base.progress import Progress, silent
from patchwatt.guest.debian.archive import Package

MAX_LINKS = 40

_MERGED = ("bin", "sbin", "lib", "lib64")
_FOR_PEOPLE = re.compile(r"usr/share/(doc|man|info|locale|lintian|bash-completion|bug)/(?!.*/copyright$)")
_MODE_BITS = 0o1777  # Not set-uid: all in the guest run as root, and on the host it would be a hazard.
_FOLDERS = {
    **dict.fromkeys(("dev", "proc", "sys", "run", "etc", "var/log", "lib/modules"), 0o755),
    **dict.fromkeys(("tmp", "var/tmp", "run/lock"), 0o1777),
    "root": 0o700,
}
_LINKS = {
    "usr/bin/sh": "dash",
    "usr/bin/modprobe": "kmod",  # Where Arch's kernels look for it.
    "etc/mtab": "../proc/self/mounts",
    "var/run": "/run",
    "var/lock": "/run/lock",
}
_FILES = {"etc/hostname": "guest\n", "etc/hosts": "127.0.0.1 localhost guest\n::1 ip6-localhost\n"}
_TEMPLATES = {
    "etc/passwd": "usr/share/base-passwd/passwd.master",
    "etc/group": "usr/share/base-passwd/group.master",
    "etc/nsswitch.conf": "usr/share/libc-bin/nsswitch.conf",
}
_ALTERNATIVE = re.compile(r"update-alternatives\b.*?--install\s+(/[^\s$]+)\s+\S+\s+(/[^\s$]+)\s+(-?\d+)")


def make_root(
    folder: Path, packages: Sequence[Package], files: Mapping[str, Path], progress: Progress = silent
) -> None:
    root, scripts = Root(folder), ""
    for done, package in enumerate(packages):
        progress("unpacking Debian packages", done, len(packages))
        scripts += root.unpack(package.file) + "\n"
    for path, mode in _FOLDERS.items():
        root.make_folder(path, mode)
    for link in ("var/run", "var/lock"):  # base-files holds them as folders, and its script replaces them.
        shutil.rmtree(root.place(link, follow=False), ignore_errors=True)
    # For links such as awk, the program of the highest priority. Only calls without variables are understood.
    offers = sorted(_ALTERNATIVE.findall(re.sub(r"\\\n|[\"']", " ", scripts)), key=lambda offer: int(offer[2]))
    alternatives = {link: program for link, program, _ in offers if root.place(program).is_file()}
    for link, target in (alternatives | _LINKS).items():
        root.link(link, target)
    listed = "".join(f"{each.name} {each.version} {each.sha256}\n" for each in packages)
    for path, content in (_FILES | {"etc/patchwatt/packages": listed}).items():
        root.write(path, content.encode())
    templates = {path: root.place(source) for path, source in _TEMPLATES.items() if root.place(source).is_file()}
    for path, source in (templates | dict(files)).items():
        root.copy(path, source)
    # Without ld.so.cache, each start of a program would try a dozen folders for each library.
    if (ldconfig := root.place("sbin/ldconfig")).is_file():  # It is static, and with -r needs no root.
        output_of([ldconfig, "-X", "-r", folder], env={"LC_ALL": "C"})
        root.place("var/cache/ldconfig/aux-cache", follow=False).unlink(missing_ok=True)  # It holds the host's inodes.


class Root:
    """Paths are the guest's, and no name or link can lead a write out of the folder. Its /usr is merged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.make_folder("/")
        for name in _MERGED:
            self.make_folder(f"usr/{name}")
            self.link(name, f"usr/{name}")

    def place(self, path: str, *, follow: bool = True) -> Path:
        """Where the guest would find this path: an absolute link starts here, and `..` ends here."""
        done: list[str] = []
        ahead, links = path.split("/"), 0
        while ahead:
            part = ahead.pop(0)
            if part == "..":
                del done[-1:]
            elif part not in ("", "."):
                entry = self.folder.joinpath(*done, part)
                if not (entry.is_symlink() and (ahead or follow)):
                    done.append(part)
                    continue
                if (links := links + 1) > MAX_LINKS:
                    raise UsageError(f"The guest's {path} lies behind a loop of links.")
                target = str(entry.readlink())
                done, ahead = [] if target.startswith("/") else done, target.split("/") + ahead
        return self.folder.joinpath(*done)

    def make_folder(self, path: str, mode: int = 0o755) -> None:
        self._make(self.place(path)).chmod(mode & _MODE_BITS | 0o700)

    def link(self, path: str, target: str) -> None:
        place = self.place(path, follow=False)
        # Before /usr was merged, a package could link /usr/bin/x to /bin/x.
        to_itself = self.place(str(PurePosixPath(path).parent / target), follow=False) == place
        if not to_itself and (place.is_symlink() or not place.is_dir()):  # dpkg also keeps a folder.
            self._vacant(path).symlink_to(target)

    def write(self, path: str, content: bytes, mode: int = 0o644) -> None:
        file = self._vacant(path)
        file.write_bytes(content)
        file.chmod(mode & _MODE_BITS | 0o600)

    def copy(self, path: str, source: Path) -> None:
        file = self._vacant(path)
        shutil.copyfile(source, file)
        file.chmod(mode_for(source))

    def unpack(self, deb: Path) -> str:
        """Returns the package's postinst script, which is not run."""
        try:
            with deb.open("rb") as opened:
                package = DebFile(fileobj=opened)
                tar = package.data.tgz()
                for member in tar:
                    self._extract(tar, member)
                return bytes(package.control.scripts().get("postinst", b"")).decode(errors="replace")
        except (ArError, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError, UsageError) as error:
            raise InfraError(f"Cannot unpack {deb}: {error}") from None

    def _extract(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise tarfile.TarError(f"its file {member.name!r} lies outside the root")
        path = str(name)
        if _FOR_PEOPLE.match(path):
            return
        if member.isdir():
            self.make_folder(path, member.mode)
        elif member.issym():
            self.link(path, member.linkname)
        elif member.islnk() and (original := self.place(member.linkname)).is_file():
            if original != self.place(path, follow=False):
                os.link(original, self._vacant(path))
        elif member.isfile() and (content := tar.extractfile(member)):
            self.write(path, content.read(), member.mode)

    def _make(self, folder: Path) -> Path:
        if not folder.is_dir():
            self._make(folder.parent)
            if folder.exists():
                raise UsageError(f"The guest's /{folder.relative_to(self.folder)} is a file, not a folder.")
            folder.mkdir()
            folder.chmod(0o755)  # Whatever the umask.
        return folder

    def _vacant(self, path: str) -> Path:
        place = self.place(path.rstrip("/"), follow=False)
        if place.is_dir() and not place.is_symlink():
            raise UsageError(f"The guest's /{path.lstrip('/')} is a folder, so no file can take its place.")
        self._make(place.parent)
        place.unlink(missing_ok=True)
        return place


def mode_for(source: Path) -> int:
    return 0o755 if source.stat().st_mode & 0o100 else 0o644
