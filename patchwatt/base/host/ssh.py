"""A machine over SSH. It needs a POSIX shell with the usual tools, and gets `workers/measure/tether.c` from us.

Our files there are named by their content, copied once, and dropped when long unused.
"""

import errno
import hashlib
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.host.access import BESIDE_SYSFS, Done, Host, Process, compiled
from patchwatt.base.host.ssh_connection import PIECE_BYTES, Connection, Login
from patchwatt.base.processes import GRACE_SECONDS

FILES_KEPT = 32

_INTRODUCE = """
folder=${XDG_CACHE_HOME:-$HOME/.cache}/patchwatt/files
mkdir -p "$folder" && chmod 700 "$folder" || exit
printf '%s\\0' "$folder" "$(uname -sm)" "$(uname -n)" "$(uname -r)" "$(id -u)" \
    "$(cat /proc/sys/kernel/random/boot_id)" "$(cat /proc/cmdline)"
for each; do [ ! -d "$each" ] || printf '%s\\0' "$each"; done
"""
# Each pair of arguments is a folder and a pattern. With no IFS, the shell matches the pattern and does not split it.
_READ = """
IFS= left=$#
while [ $left -gt 0 ]; do set -- "$@" "$1"$2; shift 2; left=$((left - 2)); done
exec "$0" read "$@"
"""
_TOUCH = 'test -f "$1" && touch -c "$@"'
_FIRST_COPY = 'cat >"$1.$$" && [ "$(wc -c <"$1.$$")" -eq "$2" ] && chmod 700 "$1.$$" && sync && mv "$1.$$" "$1"'
_MAKE_ROOM = 'cd "$1" && touch -c "$2" && ls -t | tail -n "+$3" | while read -r old; do rm -f -- "$old"; done'
_PIECE = struct.Struct("<QQ")
_ZEROS = bytes(PIECE_BYTES)


@dataclass(frozen=True)
class Running:
    """What the machine ran when the connection was made."""

    release: str
    boot_id: str
    command_line: str


class SshHost(Host):
    def __init__(self, login: Login, home: Path, sysfs: Path) -> None:
        self._login, self._home, self.sysfs, self.address = login, home, sysfs, login.address
        self._connect(login.silence)

    @property
    def is_connected(self) -> bool:
        return self._connection.is_open

    def answers(self, seconds: float) -> bool:
        """If it does not, the connection is closed."""
        try:
            self._connection.call(["true"], seconds=self._patience(seconds))
        except InfraError:
            self.close()
        return self.is_connected

    def reconnect(self, seconds: float) -> None:
        self.close()
        self._connect(self._patience(seconds))

    def close(self) -> None:
        """Whatever was spawned ends."""
        self._connection.close()

    def read(self, *patterns: str) -> dict[str, str | None]:
        halves = [half for pattern in patterns for half in self._halves(pattern)]
        fields = self.output_of(["sh", "-c", _READ, self.tether, *halves], "read files").split("\0")
        return {
            self._usual(path): text[1:].strip() if text[0] == "+" else None
            for path, text in zip(fields[::2], fields[1::2], strict=False)
        }

    def run(self, command: Sequence[str], timeout: float = 60) -> Done:
        with self._connection.tethered(self.tether, command) as stdin:
            stdin.close()
            return self._connection.outcome(stdin.process, command[0], timeout)

    @contextmanager
    def spawn(self, command: Sequence[str]) -> Iterator[Process]:
        with self._connection.tethered(self.tether, command) as stdin:
            yield Process(*cast("Process", (stdin, *stdin.outputs())))

    def put(self, file: Path) -> str:
        path = f"{self._folder}/{name_of(file)}"
        if self._shell(_TOUCH, path, self.tether).status:
            self._shell(_MAKE_ROOM, self._folder, self.tether, str(FILES_KEPT))
            self._copy(file, [self.tether, "receive", path], _pieces(file))
        return path

    def _is_folder(self, path: Path) -> bool:
        return str(path) in self._beside_sysfs

    def _patience(self, seconds: float) -> float:
        return min(max(GRACE_SECONDS, seconds), self._login.silence)

    def _connect(self, seconds: float) -> None:
        tether = compiled(self._home, "tether")
        self._connection = Connection(self._login, seconds)
        try:
            self._introduce()
            self.tether = f"{self._folder}/{name_of(tether)}"
            if self._shell(_TOUCH, self.tether).status:
                content = tether.read_bytes()
                self._copy(tether, ["sh", "-c", _FIRST_COPY, "sh", self.tether, str(len(content))], [content])
        except BaseException:
            self.close()
            raise

    def _introduce(self) -> None:
        done = self._shell(_INTRODUCE, *(str(self.sysfs.parent / top) for top in BESIDE_SYSFS))
        if done.status:
            raise InfraError(f"{self.address} has no place for our files: {done.complaint.strip()}")
        self._folder, system, self.name, release, user, boot_id, command_line, *folders, _ = done.output.split("\0")
        if system != "Linux x86_64":
            raise UsageError(f"{self.address} runs {system}. A measuring machine must run Linux on x86_64.")
        self.is_root, self.running, self._beside_sysfs = user == "0", Running(release, boot_id, command_line), folders

    def _shell(self, script: str, *arguments: str) -> Done:
        return self._connection.call(["sh", "-c", script, "sh", *arguments])

    def _copy(self, file: Path, command: list[str], pieces: Iterable[bytes]) -> None:
        if (done := self._connection.call(command, pieces)).status:
            raise InfraError(f"Cannot copy {file.name} to {self.address}: {done.complaint.strip()}")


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
