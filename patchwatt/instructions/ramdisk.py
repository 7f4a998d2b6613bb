"""The guest's files as an initramfs, the same byte for byte every time. A disk would answer at the host's pace."""

import shutil
import stat
import tempfile
from pathlib import Path

from patchwatt.debian.archive import Archive
from patchwatt.files import atomically
from patchwatt.guest.benchmarks import Needs
from patchwatt.guest.cache import locked_cache
from patchwatt.guest.contents import contents_for, downloaded
from patchwatt.guest.protocol import SCRIPT_FILE
from patchwatt.settings import Settings


def programs_archive(settings: Settings, needs: Needs) -> Path:
    """Made when first needed."""
    with locked_cache(settings) as cache:
        archive = Archive(settings, cache)
        path = cache / "ramdisks" / f"{contents_for(needs, archive, cache).id}.cpio"
        if not path.exists():
            with atomically(path) as partial, tempfile.TemporaryDirectory(dir=partial.parent) as folder:
                root = downloaded(needs, archive, cache).fill(Path(folder), archive).folder
                entries = (_entry_for(file, root) for file in sorted(root.rglob("*")))
                partial.write_bytes(b"".join([*entries, _entry("TRAILER!!!", 0)]))
    return path


def write_ramdisk(target: Path, programs: Path, script: bytes) -> None:
    shutil.copyfile(programs, target)
    with target.open("ab") as ramdisk:  # The kernel unpacks one archive after another.
        ramdisk.write(_entry(SCRIPT_FILE, stat.S_IFREG | 0o644, script) + _entry("TRAILER!!!", 0))


def _entry_for(file: Path, root: Path) -> bytes:
    content = bytes(file.readlink()) if file.is_symlink() else file.read_bytes() if file.is_file() else b""
    return _entry(str(file.relative_to(root)), file.lstat().st_mode, content)


def _entry(name: str, mode: int, content: bytes = b"") -> bytes:
    """In cpio's "newc" format, with no inode, owner, time or device."""
    path = name.encode(errors="surrogateescape") + b"\0"
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(path), 0)
    return _padded(b"070701" + b"".join(b"%08x" % field for field in fields) + path) + _padded(content)


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % 4)
