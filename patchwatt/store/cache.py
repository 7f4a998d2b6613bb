"""This home's copies of what is in a bucket."""

import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO
from weakref import finalize

from patchwatt.store.folder import FolderStore
from patchwatt.store.interface import on_disk

FILES_HELD = 64
_ABANDONED_SECONDS = 3600


class Cache(FolderStore):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.has_grown = False
        """Through this object, since it was last trimmed."""
        self._held: dict[str, BinaryIO] = {}
        self._lock = Lock()
        finalize(self, _close_all, self._held)

    def hold(self, name: str) -> None:
        """A job may boot a kernel for hours, so no process trims the files that this one asked for last."""
        with self._lock, on_disk(self.folder):
            if earlier := self._held.pop(name, None):
                earlier.close()
            if file := self.open(name):
                fcntl.flock(file, fcntl.LOCK_SH)
                os.utime(file.fileno())
                self._held[name] = file
            if len(self._held) > FILES_HELD:
                self._held.pop(next(iter(self._held))).close()

    def release(self) -> None:
        with self._lock:
            _close_all(self._held)

    def trim(self, most_bytes: float) -> int:
        """Removes what was used longest ago. Returns the bytes that are left."""
        self.has_grown = False
        self._remove_abandoned_drafts()
        copies = sorted(self.list(), key=lambda each: each.time)
        size = sum(each.size for each in copies)
        for each in copies:
            if size <= most_bytes:
                break
            if self._remove_unless_held(each.name):
                size -= each.size
        return size

    def _remove_unless_held(self, name: str) -> bool:
        if file := self.open(name):
            with file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
                self.remove(name)
        return True

    def _remove_abandoned_drafts(self) -> None:
        for draft in self.folder.glob("*/.partial-*"):
            with suppress(FileNotFoundError):
                if max(each.stat().st_mtime for each in (draft, *draft.iterdir())) < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(draft, ignore_errors=True)


def _close_all(files: dict[str, BinaryIO]) -> None:
    while files:
        files.popitem()[1].close()
