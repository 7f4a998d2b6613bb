"""Kernels, coverage maps and logs, each stored once under the hash of its content."""

import hashlib
import shutil
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of_file


class Artifacts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add_file(self, source: Path) -> str:
        digest = hash_of_file(source)
        with atomically(self._place(digest)) as copy:
            shutil.copyfile(source, copy)
        return digest

    def add_bytes(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        with atomically(self._place(digest)) as copy:
            copy.write_bytes(content)
        return digest

    def is_intact(self, digest: str) -> bool:
        place = self._place(digest)
        return place.is_file() and hash_of_file(place) == digest

    def path(self, digest: str) -> Path:
        """A local file with exactly this content."""
        if not self.is_intact(digest):
            raise InfraError(f"The artifact {self._place(digest)} is missing or damaged.")
        return self._place(digest)

    def size(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("*/[0-9a-f]*"))

    def remove(self, digest: str) -> int:
        """Returns the bytes that this frees."""
        place = self._place(digest)
        size = place.stat().st_size if place.exists() else 0
        place.unlink(missing_ok=True)
        return size

    def _place(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest
