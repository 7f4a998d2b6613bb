"""The machine that this process runs on."""

import glob
import platform
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from patchwatt.errors import InfraError
from patchwatt.host.access import Done, Process
from patchwatt.host.roots import REAL_SYSFS, Roots
from patchwatt.processes import child, find_program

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
