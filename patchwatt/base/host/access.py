"""What measuring needs of a machine, and the machine that this process runs on. `ssh` gives the same of another."""

import glob
import platform
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, cast

from patchwatt.base.errors import InfraError
from patchwatt.base.files import BUNDLE, atomically, hash_of, hash_of_file
from patchwatt.base.processes import child, find_program, output_of

REAL_SYSFS = Path("/sys")
BESIDE_SYSFS = ("proc", "dev")
NOT_INSTALLED = 127
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

_COMPILER_FLAGS = ("-O2", "-Wall", "-Wextra", "-static", "-s")
_WRITE = 'printf %s "$2" | dd of="$1" conv=nocreat status=none'


@dataclass(frozen=True)
class Done:
    status: int
    output: str
    complaint: str


class Process(NamedTuple):
    """Its pipes are unbuffered."""

    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]


class Host(ABC):
    name: str
    sysfs: Path
    """Folders `proc` and `dev` beside a replaced /sys replace those too."""

    @abstractmethod
    def read(self, *patterns: str) -> dict[str, str | None]:
        """The stripped text of the files that match, by their usual paths. None for one that cannot be read."""

    @abstractmethod
    def run(self, command: Sequence[str], timeout: float = 60) -> Done: ...

    @abstractmethod
    def spawn(self, command: Sequence[str]) -> AbstractContextManager[Process]:
        """The process ends with the block, and also if we are killed or cut off."""

    @abstractmethod
    def put(self, file: Path) -> str:
        """The path there of a file of ours, which is copied if need be. It stays executable."""

    @abstractmethod
    def _is_folder(self, path: Path) -> bool: ...

    @property
    def is_simulated(self) -> bool:
        return self.sysfs != REAL_SYSFS

    def text_of(self, path: str) -> str | None:
        return self.read(path).get(path)

    def output_of(self, command: Sequence[str], purpose: str, timeout: float = 60) -> str:
        """Of a command that has to work. `purpose` completes "Cannot ..."."""
        done = self.run(command, timeout)
        if done.status:
            raise InfraError(f"Cannot {purpose} on {self.name}: {done.complaint.strip()}")
        return done.output

    def write(self, path: str, text: str) -> None:
        """To a file that exists, by its usual path."""
        self.output_of(["sh", "-c", _WRITE, "sh", self.locate(path), text], f"write {text!r} to {path}")

    def locate(self, path: str) -> str:
        """Where a path under /sys, /proc or /dev really is, for the arguments of a program."""
        return "".join(self._halves(path))

    def _halves(self, path: str) -> tuple[str, str]:
        """The real place of the top folder, which is no pattern, and the rest."""
        return _divided(path, self._places())

    def _usual(self, located: str) -> str:
        return "".join(_divided(located, {place: top for top, place in self._places().items()}))

    def _places(self) -> dict[str, str]:
        if self.sysfs == REAL_SYSFS:
            return {}
        beside = {f"/{top}": self.sysfs.parent / top for top in BESIDE_SYSFS}
        return {"/sys": str(self.sysfs)} | {top: str(place) for top, place in beside.items() if self._is_folder(place)}


class LocalHost(Host):
    def __init__(self, sysfs: Path = REAL_SYSFS) -> None:
        self.name, self.sysfs = platform.node(), sysfs

    def read(self, *patterns: str) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for root, rest in map(self._halves, patterns):
            for match in sorted(glob.glob(glob.escape(root) + rest)):  # noqa: PTH207
                try:
                    text = Path(match).read_text(errors="replace").strip()
                except OSError:
                    text = None
                found[self._usual(match)] = text
        return found

    def run(self, command: Sequence[str], timeout: float = 60) -> Done:
        try:
            find_program(command[0])
        except InfraError:
            return Done(NOT_INSTALLED, "", f"{command[0]} is not installed")
        with child(command, **PIPES) as process:
            return outcome_of(process, timeout, command[0])

    @contextmanager
    def spawn(self, command: Sequence[str]) -> Iterator[Process]:
        with child(command, bufsize=0, **PIPES) as process:
            yield cast("Process", process)

    def put(self, file: Path) -> str:
        return str(file.absolute())

    def _is_folder(self, path: Path) -> bool:
        return path.is_dir()


def outcome_of(process: subprocess.Popen[bytes], seconds: float, name: str) -> Done:
    try:
        output, complaint = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        raise InfraError(f"{name} did not finish within {seconds:g} s") from None
    return Done(process.returncode, output.decode(errors="replace"), complaint.decode(errors="replace"))


def compiled(home: Path, name: str) -> Path:
    """A small C program for a measuring machine. It is static, so that one over SSH needs no compiler."""
    source = BUNDLE / f"workers/measure/{name}.c"
    program = home / "programs" / f"{name}-{hash_of(hash_of_file(source), _COMPILER_FLAGS)[:16]}"
    if not program.exists():
        with atomically(program) as partial:
            output_of(["gcc", *_COMPILER_FLAGS, "-o", partial, source])
    return program


def _divided(path: str, replacements: dict[str, str]) -> tuple[str, str]:
    for folder, replacement in replacements.items():
        if f"{path}/".startswith(f"{folder}/"):
            return replacement, path.removeprefix(folder)
    return "", path
