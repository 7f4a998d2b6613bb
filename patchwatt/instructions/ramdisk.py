"""One benchmark's files as an initramfs, the same byte for byte every time. A disk would answer at the host's pace."""

import shutil
import stat
import tarfile
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from patchwatt.files import atomically
from patchwatt.guest.image import Images, keep_in_use, locked
from patchwatt.guest.modules import MODULES_FOLDER
from patchwatt.processes import output_of
from patchwatt.settings import Settings
from patchwatt.suite.benchmark import Benchmark
from patchwatt.suite.catalog import needs_of

_INDEXES = (".bin", ".softdep")


def ramdisk_id(settings: Settings, benchmark: Benchmark) -> str:
    """Other benchmarks' packages and files are no part of it."""
    return Images(settings).get(needs_of([benchmark])).id


def write_ramdisk(target: Path, settings: Settings, benchmark: Benchmark, more: Mapping[str, bytes]) -> None:
    image = Images(settings).get(needs_of([benchmark]))
    with locked(cache := image.path.parent.parent):
        if not (kept := cache / "ramdisks" / image.id).exists():
            with atomically(kept) as partial, tempfile.TemporaryDirectory(dir=partial.parent) as folder:
                output_of(["debugfs", "-R", "rdump / .", image.path], cwd=(root := Path(folder)))
                with partial.open("wb") as packed:
                    packed.writelines(_entry_for(file, root) for file in sorted(root.rglob("*")))
        with keep_in_use(kept) as packed, target.open("wb") as ramdisk:
            shutil.copyfileobj(packed, ramdisk)
            folders = {str(folder) for name in more for folder in PurePosixPath(name).parents[:-1]}
            ramdisk.writelines(_entry(folder, stat.S_IFDIR | 0o755) for folder in sorted(folders))
            ramdisk.writelines(_entry(name, stat.S_IFREG | 0o644, more[name]) for name in sorted(more))
            ramdisk.write(_entry("TRAILER!!!", 0))


def module_files(archive: Path, names: Collection[str]) -> dict[str, bytes]:
    """These modules, and the indexes in which modprobe looks them up. All of a distribution's would not fit."""
    files = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            is_wanted = path.stem.replace("-", "_") in names if path.suffix == ".ko" else path.suffix in _INDEXES
            if is_wanted and path.is_relative_to(MODULES_FOLDER) and (content := tar.extractfile(member)):
                files[f"usr/{path}"] = content.read()
    return files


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
