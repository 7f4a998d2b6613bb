"""A repository's objects, from one git that stays. Starting one for each question would be most of a job's time."""

import subprocess
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from patchwatt.errors import InfraError
from patchwatt.kernel.isolated_git import environment
from patchwatt.processes import find_program


class GitObject(NamedTuple):
    id: str
    kind: str
    content: bytes


class Objects:
    """git ends when its input closes, so at the latest with us. It finds objects that arrive after its start."""

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def get(self, name: str) -> GitObject | None:
        """None unless the name, such as `ID^{tree}` or `ID:PATH`, stands for exactly one object."""
        if not name.isprintable():
            return None
        with self._lock:
            # After an interruption, the rest of this answer would be taken for the next.
            process, self._process = self._process, None
            if process is None or process.poll() is not None:
                process = self._start()
            try:
                found = self._ask(process, name)
            except BaseException:
                _end(process)
                raise
            self._process = process
            return found

    def _start(self) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [find_program("git"), "--git-dir", self._git_dir, "cat-file", "--batch"],
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        weakref.finalize(self, _end, process)
        return process

    def _ask(self, process: subprocess.Popen[bytes], name: str) -> GitObject | None:
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(f"{name}\n".encode())
            process.stdin.flush()
        header = process.stdout.readline().decode(errors="replace")
        if header.endswith((" missing\n", " ambiguous\n")):
            return None
        if header.endswith("\n"):
            object_id, kind, size = header.split()
            content = process.stdout.read(int(size) + 1)
            if len(content) > int(size):
                return GitObject(object_id, kind, content[:-1])
        raise InfraError(f"git could not read {name}. If {self._git_dir} is damaged, remove it.")


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
