"""Kernels, coverage maps and logs, each stored once under the hash of its content."""

import fcntl
import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import BinaryIO
from weakref import finalize

from patchwatt.base.errors import InfraError
from patchwatt.base.files import abandoned_bytes, hash_of_file
from patchwatt.base.settings import StoreSettings
from patchwatt.base.store import INSTALLATIONS, OWNERS, FolderStore, Store, StoredObject, on_disk, open_store

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
"""Stands for whoever stored an artifact and left no claim, as version 0.1.0 did."""
_SETTLED_SECONDS = 2
"""A file system's clock is coarse, so a second write within this time may leave the time of change as it is."""
FILES_HELD = 64
_ABANDONED_SECONDS = 3600
_NAME = re.compile(r"[0-9a-f]{2}/([0-9a-f]{64})")


class Artifacts:
    """In a folder, where they are used as they lie.

    Installations may share a store, and none knows what another's database names. So each claims what it stores, by an
    empty object `owners/NAME.INSTALLATION`.
    """

    def __init__(self, folder: Path, installation: str = UNKNOWN, *, may_be_a_mount: bool = False) -> None:
        self.local, self._may_be_a_mount = FolderStore(folder), may_be_a_mount
        self.store: Store = self.local
        self._us = installation

    def add_file(self, source: Path) -> str:
        digest = hash_of_file(source)
        self.claim(name_of(digest))
        self.local.put_file(name_of(digest), source)
        self._added(digest)
        return digest

    def add_bytes(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self.claim(name_of(digest))
        self.local.put_bytes(name_of(digest), content)
        self._added(digest)
        return digest

    def is_intact(self, digest: str) -> bool:
        """False if it has to be made again. A store that cannot tell raises an InfraError."""
        if self._is_here(digest):
            return True
        # A mount that has ended leaves an empty folder, in which everything seems to be missing.
        if self._may_be_a_mount and not any(self.store.list(INSTALLATIONS)):
            raise InfraError(f"{self.store.place} is not the control plane's store. Is it still mounted?")
        return False

    def path(self, digest: str) -> Path:
        """A local file with exactly this content."""
        if not (self._is_here(digest) or self.is_intact(digest)):
            raise InfraError(f"The artifact {name_of(digest)} in {self.store.place} is missing or damaged.")
        return self.local.path(name_of(digest))

    def list(self) -> Iterator[StoredObject]:
        """Without the store's other objects, such as task logs."""
        for digit in "0123456789abcdef":
            yield from (each for each in self.store.list(digit) if digest_in(each.name))

    def size(self) -> int:
        return sum(each.size for each in self.list())

    def claim(self, name: str) -> None:
        """Call it before storing the artifact."""
        owners = self._owners(f"{name}.")
        if not owners and self.store.exists(name):
            self.store.put_bytes(f"{OWNERS}{name}.{UNKNOWN}", b"")
        if self._us not in owners:
            self.store.put_bytes(f"{OWNERS}{name}.{self._us}", b"")

    def is_only_ours(self, name: str) -> bool:
        return self._owners(f"{name}.") == {self._us}

    def has_other_owners(self) -> bool:
        return bool(self._owners("") - {self._us, UNKNOWN})

    def give_up(self, digest: str, *, unknown_is_us: bool = False) -> int:
        """It stays if another installation has stored it too. Returns the bytes that this frees in the store."""
        name, size, us = name_of(digest), 0, {self._us, UNKNOWN} if unknown_is_us else {self._us}
        if (self._owners(f"{name}.") or {UNKNOWN}) <= us:
            size = self.store.size_of(name) or 0
            self._remove(name)
        for owner in us:
            self.store.remove(f"{OWNERS}{name}.{owner}")
        return size

    def release(self) -> None:
        """The paths that were handed out are no longer in use."""

    def _owners(self, prefix: str) -> set[str]:
        return {each.name.rpartition(".")[2] for each in self.store.list(OWNERS + prefix)}

    def _remove(self, name: str) -> None:
        self.store.remove(name)
        self.local.remove(name)

    def _added(self, digest: str) -> None:
        """The folder is the store, so there is no more to do."""

    def _is_here(self, digest: str) -> bool:
        """A process hashes a file again when it has changed, and each hour, for damage that leaves no such sign."""
        if not (file := self.local.open(name := name_of(digest))):
            return False
        with on_disk(self.local.folder), file, suppress(FileNotFoundError):
            status, now = os.fstat(file.fileno()), time.time()
            moment = now // 3600 if now - status.st_mtime > _SETTLED_SECONDS else now
            state = (status.st_ino, status.st_size, status.st_mtime_ns, moment)
            return _hash_in_state(self.local.path(name), state) == digest
        return False


class CachedArtifacts(Artifacts):
    """In a bucket, with copies in this home."""

    def __init__(self, store: Store, cache: Path, installation: str = UNKNOWN) -> None:
        super().__init__(cache, installation)
        self.store, self.has_grown = store, False
        """Whether the copies have grown through this object, since they were last trimmed."""
        self._held: dict[str, BinaryIO] = {}
        self._lock = Lock()
        finalize(self, _close_all, self._held)

    def is_intact(self, digest: str) -> bool:
        """Whichever copy is sound mends the other."""
        name = name_of(digest)
        if not self._is_here(digest):
            return self._fetch(digest)
        if self.store.size_of(name) != self.local.size_of(name):
            log.warning("The store has lost the artifact %s, so it gets this worker's copy.", digest)
            self._added(digest)
        return True

    def release(self) -> None:
        with self._lock:
            _close_all(self._held)

    def trim(self, most_bytes: float) -> int:
        """Removes what was used longest ago. Returns the bytes that are left."""
        self.has_grown = False
        for draft in self.local.folder.glob("*/.partial-*"):
            if abandoned_bytes(draft, time.time() - _ABANDONED_SECONDS) is not None:
                shutil.rmtree(draft, ignore_errors=True)
        copies = sorted(self.local.list(), key=self._last_used)
        size = sum(each.size for each in copies)
        for each in copies:
            if size <= most_bytes:
                break
            if self._remove_unless_held(each.name):
                size -= each.size
        return size

    def _last_used(self, copy: StoredObject) -> float:
        with suppress(FileNotFoundError):
            return self.local.path(copy.name).stat().st_atime
        return 0

    def _remove_unless_held(self, name: str) -> bool:
        with suppress(BlockingIOError), self.local.open(name) or nullcontext() as file:
            if file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.local.remove(name)
            return True
        return False

    def _hold(self, name: str) -> None:
        """A job may boot a kernel for hours, so no process trims the files that this one asked for last."""
        with self._lock, on_disk(self.local.folder):
            if earlier := self._held.pop(name, None):
                earlier.close()
            if file := self.local.open(name):
                fcntl.flock(file, fcntl.LOCK_SH)
                # Use shows in the time of access, so that the time of change still tells whether to hash it again.
                os.utime(file.fileno(), ns=(time.time_ns(), os.fstat(file.fileno()).st_mtime_ns))
                self._held[name] = file
            if len(self._held) > FILES_HELD:
                self._held.pop(next(iter(self._held))).close()

    def _added(self, digest: str) -> None:
        self.has_grown = True
        self._hold(name := name_of(digest))
        self.store.put_file(name, self.local.path(name))

    def _is_here(self, digest: str) -> bool:
        self._hold(name_of(digest))
        return super()._is_here(digest)

    def _fetch(self, digest: str) -> bool:
        name = name_of(digest)
        for _ in range(2):  # The first may have been damaged on its way.
            if not self.store.get_file(name, self.local.path(name)):
                return False
            self.has_grown = True
            if self._is_here(digest):
                return True
            if not self.local.exists(name):
                raise InfraError(f"The copy of {name} in {self.local.place} was removed as soon as it was fetched.")
        # A worker with a sound copy never reads the stored one, but it does notice that it is gone.
        log.warning("The artifact %s in %s is damaged, so it is removed.", digest, self.store.place)
        self._remove(name)
        return False


def _close_all(files: dict[str, BinaryIO]) -> None:
    while files:
        files.popitem()[1].close()


@lru_cache(maxsize=4096)
def _hash_in_state(path: Path, _state: object) -> str:
    return hash_of_file(path)


def open_artifacts(settings: StoreSettings, installation: str = UNKNOWN) -> Artifacts:
    store = open_store(settings)
    if isinstance(store, FolderStore):
        return Artifacts(store.folder, installation, may_be_a_mount=settings.broker_url is not None)
    return CachedArtifacts(store, settings.home / "cache", installation)


def name_of(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


def digest_in(name: str) -> str | None:
    """None if the stored object of that name is no artifact."""
    return found[1] if (found := _NAME.fullmatch(name)) else None
