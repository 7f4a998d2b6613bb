"""Our files on another machine: named by their content, copied once, and dropped when long unused."""

import errno
import hashlib
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

from patchwatt.errors import InfraError, UsageError
from patchwatt.host.access import BESIDE_SYSFS, Done, Process, Roots, compiled
from patchwatt.host.ssh_connection import PIECE_BYTES, Address, Connection
from patchwatt.processes import GRACE_SECONDS
from patchwatt.settings import Settings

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


@dataclass(frozen=True)
class Running:
    """What the machine ran when the connection was made."""

    release: str
    boot_id: str
    command_line: str


class SshHost:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.address = Address.parse(settings.ssh or "")
        self._connect(settings.lease_seconds)

    @property
    def is_simulated(self) -> bool:
        return self._roots.is_simulated

    @property
    def is_connected(self) -> bool:
        return self._connection.is_open

    @property
    def tether(self) -> str:
        return self._files.tether

    def answers(self, seconds: float) -> bool:
        """If it does not, the connection is closed."""
        return self._connection.ping(self._patience(seconds))

    def reconnect(self, seconds: float) -> None:
        self.close()
        self._connect(self._patience(seconds))

    def close(self) -> None:
        """Whatever was spawned ends."""
        self._connection.close()

    def locate(self, path: str) -> str:
        return self._roots.locate(path)

    def read(self, *patterns: str) -> dict[str, str | None]:
        halves = [half for pattern in patterns for half in self._roots.split(pattern)]
        done = self.run(["sh", "-c", _READ, self.tether, *halves])
        if done.status:
            raise InfraError(f"Cannot read files on {self.name}: {done.complaint.strip()}")
        fields = done.output.split("\0")
        return {
            self._roots.usual(path): text[1:].strip() if text[0] == "+" else None
            for path, text in zip(fields[::2], fields[1::2], strict=False)
        }

    def write(self, path: str, text: str) -> None:
        script = '[ -e "$1" ] || { echo No such file or directory >&2; exit 1; }; cat >"$1"'
        done = self._connection.call(["sh", "-c", script, "sh", self.locate(path)], [text.encode()])
        if done.status:
            raise InfraError(f"Cannot write {text!r} to {path}: {done.complaint.strip().rpartition(': ')[2]}.")

    def run(self, command: Sequence[str], timeout: float = 60) -> Done:
        with self._connection.tethered(self.tether, command) as process:
            process.stdin.close()
            return self._connection.outcome(process.channel, command[0], timeout)

    @contextmanager
    def spawn(self, command: Sequence[str]) -> Iterator[Process]:
        with self._connection.tethered(self.tether, command) as process:
            yield cast("Process", process)

    def put(self, file: Path) -> str:
        return self._files.put(file)

    def _patience(self, seconds: float) -> float:
        return min(max(GRACE_SECONDS, seconds), self._settings.lease_seconds)

    def _connect(self, seconds: float) -> None:
        tether = compiled(self._settings.home, "tether")
        self._connection = Connection(self._settings, self.address, seconds)
        try:
            self._files = Files(self._connection, self._introduce(), tether)
        except BaseException:
            self.close()
            raise

    def _introduce(self) -> str:
        """Returns the folder for our files."""
        sysfs = self._settings.sysfs
        done = self._connection.call(["sh", "-c", _INTRODUCE, "sh", *(str(sysfs.parent / top) for top in BESIDE_SYSFS)])
        if done.status:
            raise InfraError(f"{self.address} has no place for our files: {done.complaint.strip()}")
        folder, system, self.name, release, user, boot_id, command_line, *folders, _ = done.output.split("\0")
        if system != "Linux x86_64":
            raise UsageError(f"{self.address} runs {system}. A measuring machine must run Linux on x86_64.")
        self.is_root, self.running = user == "0", Running(release, boot_id, command_line)
        self._roots = Roots(sysfs, lambda path: str(path) in folders)
        return folder
