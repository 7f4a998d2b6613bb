"""Child processes that never outlive us. Airflow's timeouts and a killed worker both leave ordinary ones running."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from patchwatt.base.errors import InfraError

Command = Sequence[str | Path]

GRACE_SECONDS = 5


def find_program(name: str) -> str:
    """The full path of a program, also when it is in an sbin folder that an ordinary user's PATH lacks."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if path is None:
        raise InfraError(f"{name} is not installed. Run scripts/setup, which installs what is missing.")
    return path


@contextmanager
def child(command: Command, **popen: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start a process in its own group. The group ends with the block; the process also ends if we are killed."""
    tied = [find_program("setpriv"), "--pdeathsig", "TERM", "--", find_program(str(command[0])), *command[1:]]
    popen.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(tied, process_group=0, **popen) as process:
        try:
            yield process
        finally:
            _end_group(process)


def output_of(command: Command, *, stdin_text: str | None = None, timeout: float | None = None, **popen: Any) -> str:
    """What a tool that is expected to work prints. Its failure is an infrastructure error."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with child(command, text=True, errors="replace", **pipes, **popen) as process:
        try:
            output, complaint = process.communicate(stdin_text, timeout)
        except subprocess.TimeoutExpired:
            raise InfraError(f"{command[0]} did not finish within {timeout:g} s") from None
    if process.returncode:
        raise InfraError(
            f"{command[0]} failed with status {process.returncode}: {(complaint or output).strip()[-2000:]}"
        )
    return str(output)


def _end_group(process: subprocess.Popen[Any]) -> None:
    # TERM first: make then deletes its half-written targets.
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
