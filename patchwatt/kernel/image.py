"""Whether a file is a kernel that QEMU can boot, which it would otherwise take minutes to find out."""

import mmap
import struct
from pathlib import Path

from patchwatt.errors import UsageError

_MULTIBOOT = struct.pack("<I", 0x1BADB002)
_PVH_NOTE = struct.pack("<I", 18) + b"Xen\0"
_PACKAGES = {
    b"!<arch>\ndebian": "a Debian package. Unpack it with `dpkg-deb -x`, and give its boot/vmlinuz-*",
    b"\xed\xab\xee\xdb": "an RPM package. Unpack it with `rpm2cpio`, and give its vmlinuz",
}


def require_kernel(image: Path) -> None:
    if not image.is_file():
        raise UsageError(f"There is no kernel image at {image}.")
    with image.open("rb") as file:
        head = file.read(8192)
        if head[0x202:0x206] == b"HdrS":  # Documentation/arch/x86/boot.rst
            setup_sectors, paragraphs = struct.unpack_from("<BxxI", head, 0x1F1)
            if image.stat().st_size <= (setup_sectors + 1) * 512 + (paragraphs - 1) * 16:
                raise UsageError(f"{image} is a kernel image that was cut short. Copy it again.")
            return
        if head.startswith(b"\x7fELF"):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if _MULTIBOOT in head or content.find(_PVH_NOTE) >= 0:
                    return
    what = next((what for magic, what in _PACKAGES.items() if head.startswith(magic)), None)
    raise UsageError(f"{image} is {what or 'not a bootable x86 kernel. Give a bzImage, such as /boot/vmlinuz-*'}.")
