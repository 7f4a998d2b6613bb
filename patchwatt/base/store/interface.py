"""What every store does."""

import io
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from patchwatt.base.errors import InfraError
from patchwatt.base.files import atomically

INSTALLATIONS = "installations/"
"""Under it, each control plane marks the store as its own."""
OWNERS = "owners/"
"""Under it, each installation claims the artifacts that it has stored."""
LOGS = "logs/"


@dataclass(frozen=True)
class StoredObject:
    name: str
    size: int
    time: datetime
    """When it was last written."""


class Store(ABC):
    """Objects with names such as `logs/a/b.log`. A reader sees all of an object or none of it.

    False and None mean that the store has said that it lacks the object. Any other failure is an InfraError.
    """

    place: str
    """For messages."""

    @abstractmethod
    def create(self) -> None:
        """Makes the bucket or the folder, unless it is there."""

    @abstractmethod
    def _put(self, name: str, content: BinaryIO, size: int) -> None: ...

    @abstractmethod
    def _reading(self, name: str) -> AbstractContextManager[BinaryIO | None]: ...

    @abstractmethod
    def size_of(self, name: str) -> int | None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """It need not exist."""

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[StoredObject]:
        """All whose name starts so, in no set order."""

    def exists(self, name: str) -> bool:
        return self.size_of(name) is not None

    def put_file(self, name: str, path: Path) -> None:
        with on_disk(path.parent), path.open("rb") as file:
            self._put(name, file, os.fstat(file.fileno()).st_size)

    def put_bytes(self, name: str, content: bytes) -> None:
        self._put(name, io.BytesIO(content), len(content))

    def get_file(self, name: str, path: Path) -> bool:
        """`path` gets the whole object, or stays as it was."""
        with self._reading(name) as stored:
            if stored is not None:
                with on_disk(path.parent), atomically(path) as draft, draft.open("wb") as copy:
                    shutil.copyfileobj(stored, copy)
            return stored is not None

    def get_bytes(self, name: str) -> bytes | None:
        with self._reading(name) as stored:
            return None if stored is None else stored.read()


def checked(name: str) -> str:
    """A name stays inside the store, and is never that of an unfinished file."""
    if not name.isprintable() or any(not part or part.startswith(".") for part in name.split("/")):
        raise ValueError(f"{name!r} cannot name a stored object.")
    return name


@contextmanager
def on_disk(folder: Path) -> Iterator[None]:
    """For a full disk, or a mount that has lost its server."""
    try:
        yield
    except OSError as error:
        raise InfraError(f"Cannot use {folder}: {error}") from error
