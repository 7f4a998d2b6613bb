"""A machine over SSH. It needs a POSIX shell with the usual tools, and gets `workers/measure/tether.c` from us."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from patchwatt.errors import InfraError, UsageError
from patchwatt.host.access import Done, Process
from patchwatt.host.programs import compiled
from patchwatt.host.roots import BESIDE_SYSFS, Roots
from patchwatt.host.ssh_connection import Connection
from patchwatt.host.ssh_files import Files
from patchwatt.host.ssh_login import Address
from patchwatt.processes import GRACE_SECONDS
from patchwatt.settings import Settings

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
