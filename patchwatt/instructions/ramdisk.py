"""The guest's files as an initramfs, the same byte for byte every time. A disk would answer at the host's pace."""

import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from patchwatt.files import atomically
from patchwatt.guest.image import MOUNT_POINTS, compile_agent, guest_image, host_files
from patchwatt.guest.protocol import SCRIPT_FILE
from patchwatt.settings import Settings


def programs_archive(settings: Settings) -> Path:
    """What the guest's disk holds, made when first needed."""
    path = guest_image(settings).path.with_suffix(".cpio")
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch, atomically(path) as archive:
            agent = Path(scratch, "agent")
            compile_agent(agent)
            files = {"sbin/init": agent, **host_files()}
            archive.write_bytes(_archive({name: source.read_bytes() for name, source in files.items()}))
    return path


def write_ramdisk(target: Path, programs: Path, script: bytes) -> None:
    shutil.copyfile(programs, target)
    with target.open("ab") as ramdisk:  # The kernel unpacks one archive after another.
        ramdisk.write(_archive({SCRIPT_FILE: script}))


def _archive(files: Mapping[str, bytes]) -> bytes:
    folders = {*MOUNT_POINTS, *(str(folder) for name in files for folder in PurePosixPath(name).parents[:-1])}
    entries = [_entry(folder, stat.S_IFDIR) for folder in sorted(folders)]
    entries += [_entry(name, stat.S_IFREG, files[name]) for name in sorted(files)]
    return b"".join([*entries, _entry("TRAILER!!!", 0)])


def _entry(name: str, kind: int, content: bytes = b"") -> bytes:
    """In cpio's "newc" format, with no inode, owner, time or device."""
    path = name.encode() + b"\0"
    fields = (0, kind | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(path), 0)
    return _padded(b"070701" + b"".join(b"%08x" % field for field in fields) + path) + _padded(content)


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % 4)
