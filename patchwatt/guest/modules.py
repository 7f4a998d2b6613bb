"""A guest that loads a kernel's modules when the kernel asks for them, and tells where they went."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from patchwatt.base.errors import InfraError
from patchwatt.base.files import atomically
from patchwatt.base.hashing import hash_of
from patchwatt.base.store.artifacts import Artifacts
from patchwatt.guest.debian.ext4 import copy_with, is_whole
from patchwatt.guest.image import GuestImage, keep_in_use, locked
from patchwatt.guest.protocol import Reply
from patchwatt.kernel.built import Kernel

Loaded = dict[str, dict[str, int]]
"""For each loaded module, the addresses of its code sections. A kernel without CONFIG_KALLSYMS tells none."""

MODULES_FOLDER = "lib/modules"

# On descriptor 3: each module's name, a line for each of its code sections, and an empty line to show the end.
# The shell's `read` takes a byte at a time, which the files of sections refuse.
_LISTING = """
while read -r module rest; do
    echo "$module"
    for file in /sys/module/"$module"/sections/.*text*; do
        if [ -f "$file" ]; then echo "$module ${file##*/} $(cat "$file")"; fi
    done
done </proc/modules >&3 && echo >&3
"""
LIST_MODULES = ("sh", "-c", _LISTING)


@contextmanager
def image_with_modules(image: GuestImage, artifacts: Artifacts, kernel: Kernel) -> Iterator[GuestImage]:
    """The image itself if the kernel has no modules. Otherwise a copy with them, which later jobs find ready."""
    if kernel.modules is None:
        yield image
        return
    cache = image.path.parent.parent
    disk = cache / "with-modules" / f"{hash_of(image.id, kernel.modules)}.ext4"
    with locked(cache):
        if not is_whole(disk):
            with atomically(disk) as copy:
                copy_with(image.path, copy, artifacts.path(kernel.modules), MODULES_FOLDER)
        held = keep_in_use(disk)
    with held:
        yield replace(image, path=disk)


def modules_listed(result: Reply) -> Loaded:
    """From the result of `LIST_MODULES`."""
    if result.status or not f"\n{result.report}".endswith("\n\n"):
        raise InfraError(f"The guest could not list its modules: {result.output.strip() or 'the list is too long'}")
    loaded: Loaded = {}
    for module, *place in map(str.split, result.report.splitlines()[:-1]):
        sections = loaded.setdefault(module, {})
        if place and (address := int(place[1], 16)):  # A kernel that hides its addresses shows 0.
            sections[place[0]] = address
    return loaded
