"""What measuring needs of a machine. Everything else works through this, so it works over SSH too."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol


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
