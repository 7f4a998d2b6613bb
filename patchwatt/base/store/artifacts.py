"""Kernels, coverage maps and logs, each stored once under the hash of its content."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from patchwatt.base.errors import InfraError
from patchwatt.base.files import hash_of_file
from patchwatt.base.settings import StoreSettings
from patchwatt.base.store import INSTALLATIONS, OWNERS, Cache, FolderStore, Store, StoredObject, on_disk, open_store

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
"""Stands for whoever stored an artifact and left no claim, as version 0.1.0 did."""
_SETTLED_SECONDS = 2
"""A file system's clock is coarse, so a second write within this time may leave the time of change as it is."""
_NAME = re.compile(r"[0-9a-f]{2}/([0-9a-f]{64})")


class Artifacts:
    """In a folder, where they are used as they lie.

    Installations may share a store, and none knows what another's database names. So each claims what it stores, by an
    empty object `owners/NAME.INSTALLATION`.
    """

    def __init__(self, folder: Path, installation: str = UNKNOWN, *, may_be_a_mount: bool = False) -> None:
        self._local, self._may_be_a_mount = FolderStore(folder), may_be_a_mount
        self.store: Store = self._local
        self._us = installation

    def add_file(self, source: Path) -> str:
        digest = hash_of_file(source)
        self.claim(name_of(digest))
        self._local.put_file(name_of(digest), source)
        self._added(digest)
        return digest

    def add_bytes(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self.claim(name_of(digest))
        self._local.put_bytes(name_of(digest), content)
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
        return self._local.path(name_of(digest))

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
        self._local.remove(name)

    def _added(self, digest: str) -> None:
        """The folder is the store, so there is no more to do."""

    def _is_here(self, digest: str) -> bool:
        """A process hashes a file again when it has changed, and each hour, for damage that leaves no such sign."""
        if not (file := self._local.open(name := name_of(digest))):
            return False
        with on_disk(self._local.folder), file, suppress(FileNotFoundError):
            status, now = os.fstat(file.fileno()), time.time()
            moment = now // 3600 if now - status.st_mtime > _SETTLED_SECONDS else now
            state = (status.st_ino, status.st_size, status.st_mtime_ns, moment)
            return _hash_in_state(self._local.path(name), state) == digest
        return False


class CachedArtifacts(Artifacts):
    """In a bucket, with copies in this home."""

    def __init__(self, store: Store, cache: Path, installation: str = UNKNOWN) -> None:
        self._local = self.cache = Cache(cache)
        self.store, self._us = store, installation

    def is_intact(self, digest: str) -> bool:
        """Whichever copy is sound mends the other."""
        name = name_of(digest)
        if not self._is_here(digest):
            return self._fetch(digest)
        if self.store.size_of(name) != self.cache.size_of(name):
            log.warning("The store has lost the artifact %s, so it gets this worker's copy.", digest)
            self._added(digest)
        return True

    def release(self) -> None:
        self.cache.release()

    def _added(self, digest: str) -> None:
        self.cache.has_grown = True
        self.cache.hold(name := name_of(digest))
        self.store.put_file(name, self.cache.path(name))

    def _is_here(self, digest: str) -> bool:
        self.cache.hold(name_of(digest))
        return super()._is_here(digest)

    def _fetch(self, digest: str) -> bool:
        name = name_of(digest)
        for _ in range(2):  # The first may have been damaged on its way.
            if not self.store.get_file(name, self.cache.path(name)):
                return False
            self.cache.has_grown = True
            if self._is_here(digest):
                return True
            if not self.cache.exists(name):
                raise InfraError(f"The copy of {name} in {self.cache.place} was removed as soon as it was fetched.")
        # A worker with a sound copy never reads the stored one, but it does notice that it is gone.
        log.warning("The artifact %s in %s is damaged, so it is removed.", digest, self.store.place)
        self._remove(name)
        return False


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
