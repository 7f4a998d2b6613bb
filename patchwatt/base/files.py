"""Writing files so that a reader, or a crash, never sees half of one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to create a file or folder at. It becomes `target`, on the disk, only if the block succeeds."""
    known_folder = nearest_existing(target.parent)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    try:
        yield (draft := scratch / target.name)
        for path in (*draft.rglob("*"), draft):
            _flush(path)
        draft.replace(target)
        for folder in target.parents[: target.parents.index(known_folder) + 1]:
            _flush(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def abandoned_bytes(draft: Path, before: float) -> int | None:
    """The size of what a killed `atomically` has left. None if it has been written since."""
    with suppress(FileNotFoundError):
        files = [each.lstat() for each in (draft, *draft.rglob("*"))]
        if max(each.st_mtime for each in files) < before:
            return sum(each.st_size for each in files[1:])
    return None


def nearest_existing(path: Path) -> Path:
    """The path itself, or the folder in which it would be made."""
    return next(each for each in (path, *path.parents) if each.exists())


def free_mb(path: Path) -> float:
    return shutil.disk_usage(nearest_existing(path)).free / 10**6


def _flush(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A link may lead nowhere, a folder may be closed to reading, and some mounts cannot flush one.
        if path.is_file() or error.errno not in (errno.ENOENT, errno.EACCES, errno.EINVAL):
            raise
