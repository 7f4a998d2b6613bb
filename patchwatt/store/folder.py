"""A store that is a folder, on this machine or mounted from another."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import BufferedReader
from pathlib import Path
from stat import S_ISREG

from patchwatt.files import atomically
from patchwatt.store.interface import Store, StoredObject, checked, on_disk


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.place = str(folder)

    def path(self, name: str) -> Path:
        return self.folder / checked(name)

    def create(self) -> None:
        with on_disk(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)

    def put_file(self, name: str, path: Path) -> None:
        with on_disk(self.folder), atomically(self.path(name)) as draft:
            shutil.copyfile(path, draft)

    def put_bytes(self, name: str, content: bytes) -> None:
        with on_disk(self.folder), atomically(self.path(name)) as draft:
            draft.write_bytes(content)

    def get_file(self, name: str, path: Path) -> bool:
        if not (stored := self.open(name)):
            return False
        with on_disk(path.parent), stored, atomically(path) as draft, draft.open("wb") as copy:
            shutil.copyfileobj(stored, copy)
        return True

    def get_bytes(self, name: str) -> bytes | None:
        if not (stored := self.open(name)):
            return None
        with on_disk(self.folder), stored:
            return stored.read()

    def open(self, name: str) -> BufferedReader | None:
        with on_disk(self.folder), suppress(FileNotFoundError, IsADirectoryError):
            return self.path(name).open("rb")
        return None

    def size_of(self, name: str) -> int | None:
        with on_disk(self.folder), suppress(FileNotFoundError):
            status = self.path(name).stat()
            return status.st_size if S_ISREG(status.st_mode) else None
        return None

    def remove(self, name: str) -> None:
        with on_disk(self.folder):
            self.path(name).unlink(missing_ok=True)

    def list(self, prefix: str = "") -> Iterator[StoredObject]:
        parent, slash, start = prefix.rpartition("/")
        with on_disk(self.folder):
            yield from self._under(checked(parent) + slash if slash else "", start)

    def _under(self, parent: str, start: str = "") -> Iterator[StoredObject]:
        with suppress(FileNotFoundError), os.scandir(self.folder / parent) as entries:
            for entry in entries:
                if entry.name.startswith(".") or not entry.name.startswith(start):
                    continue
                if entry.is_dir():
                    yield from self._under(f"{parent}{entry.name}/")
                    continue
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield StoredObject(
                        parent + entry.name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC)
                    )
