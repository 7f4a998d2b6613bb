"""What measuring needs of a machine. Everything else works through this, so it works over SSH too."""

import glob
import platform
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol, cast

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of, hash_of_file
from patchwatt.processes import child, find_program, output_of


@dataclass(frozen=True)
class Done:
    status: int
    """127 if there is no such program."""
    output: str
    complaint: str


class Process(Protocol):
    """Its pipes are unbuffered, except that `stdout` can `readline`."""

    @property
    def stdin(self) -> IO[bytes]: ...

    @property
    def stdout(self) -> IO[bytes]: ...

    @property
    def stderr(self) -> IO[bytes]: ...


class Host(Protocol):
    @property
    def name(self) -> str:
        """Its host name."""

    @property
    def is_simulated(self) -> bool:
        """Whether the `sysfs` setting replaces its /sys."""

    def locate(self, path: str) -> str:
        """Where a path under /sys, /proc or /dev really is, for the arguments of a program."""

    def read(self, *patterns: str) -> dict[str, str | None]:
        """The stripped text of the files that match, by their usual paths. None for one that cannot be read."""

    def write(self, path: str, text: str) -> None:
        """To a file that exists, by its usual path. Raises InfraError."""

    def run(self, command: Sequence[str], timeout: float = 60) -> Done: ...

    def spawn(self, command: Sequence[str]) -> AbstractContextManager[Process]:
        """The process ends with the block, and also if we are killed or cut off."""

    def put(self, file: Path) -> str:
        """The path there of a file of ours, which is copied if need be. It stays executable."""


REAL_SYSFS = Path("/sys")
BESIDE_SYSFS = ("proc", "dev")


@dataclass(frozen=True)
class Roots:
    sysfs: Path
    """Folders `proc` and `dev` beside a replaced one replace those too."""
    is_folder: Callable[[Path], bool]

    @property
    def is_simulated(self) -> bool:
        return self.sysfs != REAL_SYSFS

    def locate(self, path: str) -> str:
        return "".join(self.split(path))

    def split(self, path: str) -> tuple[str, str]:
        """The real place of the path's top folder, and the rest."""
        return _divided(path, self._places()) or ("", path)

    def usual(self, located: str) -> str:
        return "".join(_divided(located, {place: top for top, place in self._places().items()}) or located)

    def _places(self) -> dict[str, str]:
        if not self.is_simulated:
            return {}
        beside = {f"/{top}": self.sysfs.parent / top for top in BESIDE_SYSFS}
        return {"/sys": str(self.sysfs)} | {top: str(place) for top, place in beside.items() if self.is_folder(place)}


def _divided(path: str, replacements: dict[str, str]) -> tuple[str, str] | None:
    for folder, replacement in replacements.items():
        if f"{path}/".startswith(f"{folder}/"):
            return replacement, path.removeprefix(folder)
    return None


_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@dataclass(frozen=True)
class LocalHost:
    sysfs: Path = REAL_SYSFS

    @property
    def name(self) -> str:
        return platform.node()

    @property
    def is_simulated(self) -> bool:
        return self._roots.is_simulated

    def locate(self, path: str) -> str:
        return self._roots.locate(path)

    def read(self, *patterns: str) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for root, rest in map(self._roots.split, patterns):
            for match in sorted(glob.glob(glob.escape(root) + rest)):  # noqa: PTH207
                try:
                    text = Path(match).read_text(errors="replace").strip()
                except OSError:
                    text = None
                found[self._roots.usual(match)] = text
        return found

    def write(self, path: str, text: str) -> None:
        file = Path(self.locate(path))
        try:
            file.stat()
            file.write_text(text)
        except OSError as error:
            raise InfraError(f"Cannot write {text!r} to {path}: {error.strerror}.") from None

    def run(self, command: Sequence[str], timeout: float = 60) -> Done:
        try:
            find_program(command[0])
        except InfraError:
            return Done(127, "", f"{command[0]} is not installed")
        with child(command, text=True, errors="replace", **_PIPES) as process:
            try:
                output, complaint = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                raise InfraError(f"{command[0]} did not finish within {timeout:g} s") from None
        return Done(process.returncode, output, complaint)

    @contextmanager
    def spawn(self, command: Sequence[str]) -> Iterator[Process]:
        with child(command, bufsize=0, **_PIPES) as process:
            yield cast("Process", process)

    def put(self, file: Path) -> str:
        return str(file.absolute())

    @cached_property
    def _roots(self) -> Roots:
        return Roots(self.sysfs, Path.is_dir)


_FLAGS = ("-O2", "-Wall", "-Wextra", "-static", "-s")


def compiled(home: Path, name: str) -> Path:
    source = BUNDLE / f"workers/measure/{name}.c"
    program = home / "programs" / f"{name}-{hash_of(hash_of_file(source), _FLAGS)[:16]}"
    if not program.exists():
        with atomically(program) as partial:
            output_of(["gcc", *_FLAGS, "-o", partial, source])
    return program
