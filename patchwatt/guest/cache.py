"""The folder that holds Debian packages, compiled programs and images. Several homes may share it."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from patchwatt.errors import InfraError
from patchwatt.locks import file_lock
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings


@contextmanager
def locked_cache(settings: Settings, progress: Progress = silent) -> Iterator[Path]:
    folder = (settings.guest_cache or settings.home / "guest").absolute()
    with locked(folder, progress):
        yield folder


@contextmanager
def locked(folder: Path, progress: Progress = silent) -> Iterator[None]:
    try:
        with file_lock(folder / "image.lock", on_wait=lambda: progress("waiting for the guest image")):
            yield
    except OSError as error:
        raise InfraError(f"Cannot make the guest image in {folder}: {error}") from error


def in_use(file: Path) -> BinaryIO:
    """Until it is closed, `remove_old` leaves the file alone. Call this with the cache locked."""
    opened = file.open("rb")
    fcntl.flock(opened, fcntl.LOCK_SH)
    os.utime(file)
    return opened


def remove_old(folder: Path, keep: int) -> None:
    """All but the files that were used last or are in use, and whatever a killed build left."""
    for leftover in folder.glob(".partial-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    for file in sorted(folder.glob("[!.]*"), key=lambda file: file.stat().st_mtime_ns, reverse=True)[keep:]:
        with suppress(BlockingIOError), file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.unlink()
