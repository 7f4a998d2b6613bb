"""A gdb that runs `workers/gdb/serve.py`, and the breakpoints that it finds for changed lines."""

import json
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from patchwatt.bundle import BUNDLE
from patchwatt.errors import InfraError
from patchwatt.processes import child

SCRIPT = BUNDLE / "workers/gdb/serve.py"
ANSWER_SECONDS = 1800
"""For a line in a common header, gdb reads nearly all debug information."""


@dataclass(frozen=True)
class Breakpoint:
    path: str
    line: int
    addresses: tuple[int, ...]
    """One for each inlined copy."""


@dataclass(frozen=True)
class Gdb:
    process: subprocess.Popen[bytes]
    channel: socket.socket
    answers: IO[bytes]
    complaints: IO[bytes]

    def ask(self, **request: object) -> Any:
        with suppress(ConnectionError):  # If gdb is gone, reading says why.
            self.channel.sendall(f"{json.dumps(request)}\n".encode())
        return self.answer()

    def answer(self) -> Any:
        try:
            line = self.answers.readline()
        except TimeoutError:
            raise InfraError(f"gdb gave no answer within {ANSWER_SECONDS} s.") from None
        except ConnectionError:
            line = b""
        if not line:
            raise self.reason_for_exit()
        if "error" in (reply := json.loads(line)):
            raise InfraError(f"gdb failed: {reply['error']}")
        return reply["answer"]

    def reason_for_exit(self) -> InfraError:
        self.complaints.seek(0)
        complaint = self.complaints.read().decode(errors="replace").strip()[-1000:]
        return InfraError(f"gdb ended early. It needs Python support, which gdb-minimal lacks. {complaint}".strip())


@contextmanager
def start_gdb(folder: Path | None = None, vmlinux: Path | None = None) -> Iterator[Gdb]:
    no_extras = ("-nx", "-iex", "set auto-load off", "-iex", "set debuginfod enabled off")
    command: list[str | Path] = ["gdb", "-batch", *no_extras, "-x", SCRIPT]
    if vmlinux:
        command.append(f"--se={vmlinux.absolute()}")
    ours, theirs = socket.socketpair()
    ours.settimeout(ANSWER_SECONDS)
    with (
        ours,
        theirs,
        ours.makefile("rb") as answers,
        tempfile.TemporaryFile() as complaints,
        child(command, cwd=folder, stdin=theirs, stdout=subprocess.DEVNULL, stderr=complaints) as process,
    ):
        theirs.close()
        try:
            yield Gdb(process, ours, answers, complaints)
        finally:
            process.kill()  # It puts off SIGTERM while its Python waits, and has nothing to clean up.


def find_breakpoints(vmlinux: Path, lines: Mapping[str, Sequence[int]]) -> list[Breakpoint]:
    """One for each line that has code of its own."""
    with start_gdb(vmlinux=vmlinux) as gdb:
        return [
            Breakpoint(path, line, tuple(addresses))
            for path, numbers in lines.items()
            for line, addresses in gdb.ask(do="locate", path=path, lines=numbers)
        ]
