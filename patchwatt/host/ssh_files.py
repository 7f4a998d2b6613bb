"""Our files on another machine: named by their content, copied once, and dropped when long unused."""

import errno
import hashlib
import os
import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.host.ssh_connection import PIECE_BYTES, Connection

FILES_KEPT = 32

_PIECE = struct.Struct("<QQ")
_ZEROS = bytes(PIECE_BYTES)
_TOUCH = 'test -f "$1" && touch -c "$@"'
_FIRST_COPY = 'cat >"$1.$$" && [ "$(wc -c <"$1.$$")" -eq "$2" ] && chmod 700 "$1.$$" && sync && mv "$1.$$" "$1"'
_MAKE_ROOM = 'cd "$1" && touch -c "$2" && ls -t | tail -n "+$3" | while read -r old; do rm -f -- "$old"; done'


class Files:
    def __init__(self, connection: Connection, folder: str, tether: Path) -> None:
        self._connection, self._folder = connection, folder
        self.tether = self._path_of(tether)
        if self._shell(_TOUCH, self.tether):
            content = tether.read_bytes()
            self._copy(tether, ["sh", "-c", _FIRST_COPY, "sh", self.tether, str(len(content))], iter([content]))

    def put(self, file: Path) -> str:
        path = self._path_of(file)
        if self._shell(_TOUCH, path, self.tether):
            self._shell(_MAKE_ROOM, self._folder, self.tether, str(FILES_KEPT))
            self._copy(file, [self.tether, "receive", path], _pieces(file))
        return path

    def _path_of(self, file: Path) -> str:
        return f"{self._folder}/{name_of(file)}"

    def _shell(self, script: str, *arguments: str) -> int:
        return self._connection.call(["sh", "-c", script, "sh", *arguments]).status

    def _copy(self, file: Path, command: list[str], pieces: Iterator[bytes]) -> None:
        done = self._connection.call(command, pieces)
        if done.status:
            raise InfraError(f"Cannot copy {file.name} to {self._connection.address}: {done.complaint.strip()}")


def name_of(file: Path) -> str:
    try:
        status = file.stat()
        return _digest(file, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise InfraError(f"Cannot read {file}: {error.strerror}.") from None


@lru_cache
def _digest(file: Path, *_version: int) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(file):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(file: Path) -> Iterator[bytes]:
    """As `tether receive` takes them. Most of a disk image is zeros."""
    with file.open("rb") as opened:
        descriptor, offset = opened.fileno(), 0
        size = os.fstat(descriptor).st_size
        while (offset := _next_data(descriptor, offset, size)) < size:
            if (data := os.pread(descriptor, PIECE_BYTES, offset)) != _ZEROS[: len(data)]:
                yield _PIECE.pack(offset, len(data)) + data
            offset += PIECE_BYTES
    yield _PIECE.pack(size, 0)


def _next_data(descriptor: int, offset: int, size: int) -> int:
    """Pieces start at the same places wherever the holes are, so that a file has one digest."""
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA) // PIECE_BYTES * PIECE_BYTES
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return size
