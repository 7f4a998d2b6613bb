"""A guest that loads a kernel's modules when the kernel asks for them, and tells where they went."""

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from patchwatt.artifacts import Artifacts
from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.guest.guest import Guest
from patchwatt.guest.image import GuestImage, host_files, libraries_of, make_image
from patchwatt.kernel.built import Kernel
from patchwatt.processes import find_program, output_of

Loaded = dict[str, dict[str, int]]
"""For each loaded module, the addresses of its code sections. A kernel without CONFIG_KALLSYMS tells none."""

_MODPROBE_SOURCE = BUNDLE / "workers/guest/modprobe.c"
_MODPROBE_PATHS = ("sbin/modprobe", "usr/sbin/modprobe", "usr/bin/modprobe")  # Distributions' CONFIG_MODPROBE_PATH.


@contextmanager
def image_with_modules(image: GuestImage, artifacts: Artifacts, kernel: Kernel) -> Iterator[GuestImage]:
    """The image itself if the kernel has no modules. Otherwise a larger one, which lasts as long as the block."""
    if kernel.modules is None:
        yield image
        return
    with tempfile.TemporaryDirectory(prefix="modules-", dir=image.path.parent) as folder:
        disk = Path(folder, "root.ext4")
        try:
            _make_disk(disk, artifacts.path(kernel.modules), image.id)
        except OSError as error:
            raise InfraError(f"Cannot make a guest image with modules in {folder}: {error}") from error
        yield replace(image, path=disk)


def loaded_modules(guest: Guest) -> Loaded:
    result = guest.execute(["/sbin/modprobe", "--sections"], "while listing its modules")
    if result.status or not f"\n{result.report}".endswith("\n\n"):
        raise InfraError(f"The guest could not list its modules: {result.output.strip() or 'the list is too long'}")
    loaded: Loaded = {}
    for module, *place in map(str.split, result.report.splitlines()[:-1]):
        sections = loaded.setdefault(module, {})
        if place and (address := int(place[1], 16)):  # A kernel that hides its addresses shows 0.
            sections[place[0]] = address
    return loaded


def _make_disk(disk: Path, archive: Path, identity: str) -> None:
    kmod = Path(find_program("kmod"))
    with tempfile.TemporaryDirectory(dir=disk.parent) as scratch, tarfile.open(archive) as tar:
        modprobe = Path(scratch, "modprobe")
        output_of(["gcc", "-O2", "-Wall", "-Wextra", "-static", "-s", "-o", modprobe, _MODPROBE_SOURCE])
        files = {**host_files(), **libraries_of(kmod), "usr/bin/kmod": kmod, **dict.fromkeys(_MODPROBE_PATHS, modprobe)}
        for number, member in enumerate(tar):
            if (content := tar.extractfile(member)) and member.name.startswith("lib/") and "../" not in member.name:
                files[member.name] = Path(scratch, str(number))
                files[member.name].write_bytes(content.read())
        make_image(disk, files, identity)
