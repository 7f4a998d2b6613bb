"""A backup is a tar file. Its last member lists the others with their hashes, so a file that was cut off has none."""

import hashlib
import io
import tarfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from patchwatt.base.errors import UsageError
from patchwatt.base.files import hash_of_file
from patchwatt.base.store import checked

MANIFEST = "manifest.json"
DUMP = "patchwatt.dump"
AIRFLOW_DUMP = "airflow.dump"
STORE = "store/"

HEAD_BYTES = tarfile.BLOCKSIZE

_CHUNK_BYTES = 1 << 20
_MOST_MANIFEST_BYTES = 256 << 20
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


class Manifest(BaseModel):
    format: Literal[1] = 1
    version: str
    taken_at: datetime
    migrations: list[int]
    rows: dict[str, int]
    """Of some tables, to be found again after a restore."""
    postgres: dict[str, int]
    """The major version of pg_dump, by dump."""
    hashes: dict[str, str]
    """SHA-256, by member."""


class Writer:
    """Never seeks, so it can write to a pipe."""

    def __init__(self, file: BinaryIO) -> None:
        self._tar = tarfile.open(fileobj=file, mode="w|")  # noqa: SIM115 - only `finish` may end it
        self.hashes: dict[str, str] = {}

    def add(self, name: str, path: Path) -> None:
        self.hashes[name] = hash_of_file(path)
        with path.open("rb") as content:
            self._add(name, content, path.stat().st_size)

    def finish(self, manifest: Manifest) -> None:
        text = manifest.model_dump_json(indent=1).encode()
        self._add(MANIFEST, io.BytesIO(text), len(text))
        self._tar.close()

    def _add(self, name: str, content: BinaryIO, size: int) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, int(time.time())
        self._tar.addfile(member, content)


class Reader:
    """No member's name is ever used as a path here."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._members = {member.name.removeprefix("./"): member for member in tar if member.isfile()}
        if MANIFEST in self._members and self._members[MANIFEST].size > _MOST_MANIFEST_BYTES:
            raise ValueError(f"Its {MANIFEST} is too large to be one.")
        self.manifest = Manifest.model_validate_json(b"".join(self._chunks(MANIFEST)))

    def check(self) -> None:
        if DUMP not in self.manifest.postgres:
            raise ValueError(f"Its manifest does not name {DUMP}.")
        for name in dict.fromkeys([*self.manifest.hashes, *self.manifest.postgres]):
            digest = hashlib.sha256()
            for chunk in self._chunks(checked(name)):
                digest.update(chunk)
            if digest.hexdigest() != self.manifest.hashes.get(name):
                raise ValueError(f"{name} does not have the hash that it was stored with.")

    def copy(self, name: str, target: Path) -> Path:
        with target.open("wb") as file:
            file.writelines(self._chunks(name))
        return target

    def _chunks(self, name: str) -> Iterator[bytes]:
        if name not in self._members or not (content := self._tar.extractfile(self._members[name])):
            raise ValueError(f"It lacks {name}.")
        while chunk := content.read(_CHUNK_BYTES):
            yield chunk


def require_tar(head: bytes, name: str) -> None:
    """tarfile would take zeros for an old kind of LZMA, and read gigabytes of them."""
    if not (head.startswith(_COMPRESSED) or head[257:262] == b"ustar"):
        raise UsageError(f"{name} is no backup: it is not a tar file. Nothing was changed.")


@contextmanager
def checked_archive(path: Path, name: str) -> Iterator[Reader]:
    """It may have been compressed with gzip, bzip2 or xz since."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
    with file:
        require_tar(file.peek(HEAD_BYTES), name)
        try:
            reader = Reader(tarfile.open(fileobj=file))  # noqa: SIM115 - it holds only the file
            reader.check()
        except ValidationError:
            raise UsageError(f"{name} is damaged, or a newer patchwatt wrote it. Nothing was changed.") from None
        except Exception as error:  # each decompressor has errors of its own
            cause = error if isinstance(error, ValueError) else "It cannot be read as a tar file."
            raise UsageError(f"{name} is damaged, cut off or no backup. {cause} Nothing was changed.") from None
        yield reader
