"""Unpacks packages, and does the little of their maintainer scripts' work that programs depend on."""

import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from patchwatt.debian.index import Package
from patchwatt.debian.root import Root
from patchwatt.processes import output_of
from patchwatt.progress import Progress, silent

PACKAGE_LIST = "etc/patchwatt/packages"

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


def install(root: Root, files: Mapping[Package, Path], progress: Progress = silent) -> None:
    scripts = []
    packages = sorted(files, key=lambda package: package.name)
    for done, package in enumerate(packages):
        progress("unpacking Debian packages", done, len(packages))
        scripts.append(root.unpack(files[package]))
    for folder, mode in _FOLDERS.items():
        root.make_folder(folder, mode)
    for link in ("var/run", "var/lock"):  # base-files holds them as folders, and its script replaces them.
        if not (folder_in_its_place := root.place(link, follow=False)).is_symlink():
            shutil.rmtree(folder_in_its_place, ignore_errors=True)
    for link, target in (_alternatives(root, scripts) | _LINKS).items():
        root.link(link, target)
    for path, content in _FILES.items():
        root.write(path, content)
    for path, template in _TEMPLATES.items():
        if root.place(template).is_file():
            root.copy(path, root.place(template))
    root.write(PACKAGE_LIST, "".join(f"{each.name} {each.version} {each.sha256}\n" for each in packages))


def index_libraries(root: Root) -> None:
    """Without ld.so.cache, each start of a program would try a dozen folders for each library."""
    if (ldconfig := root.place("sbin/ldconfig")).is_file():  # It is static, and with -r needs no root.
        output_of([ldconfig, "-X", "-r", root.folder], env={"LC_ALL": "C"})
        root.place("var/cache/ldconfig/aux-cache", follow=False).unlink(missing_ok=True)  # It holds the host's inodes.


def _alternatives(root: Root, scripts: Iterable[str]) -> dict[str, str]:
    """For links such as awk, the program of the highest priority. Only calls without variables are understood."""
    offers = (offer for script in scripts for offer in _ALTERNATIVE.findall(re.sub(r"\\\n|[\"']", " ", script)))
    ranked = sorted(offers, key=lambda offer: int(offer[2]))
    return {link: program for link, program, _ in ranked if root.place(program).is_file()}
