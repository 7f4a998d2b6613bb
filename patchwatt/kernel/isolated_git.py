"""Git as it behaves for everyone: without the user's configuration, hooks and GIT_* variables."""

import os
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

from patchwatt.base.errors import InfraError
from patchwatt.base.processes import Command, child, find_program

# The same identity and date give the same commit ids on every machine.
NAME, EMAIL, DATE = "patchwatt", "patchwatt@localhost", "946684800 +0000"

_FIXED = {
    "GIT_CONFIG_GLOBAL": str(Path(__file__).with_name("gitconfig")),
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", NAME), ("EMAIL", EMAIL), ("DATE", DATE))
    },
}
_KEPT = ("GIT_SSH", "GIT_SSL_", "GIT_PROXY_", "GIT_EXEC_PATH", "GIT_ALLOW_PROTOCOL")


def environment() -> dict[str, str]:
    kept = (name for name in os.environ if not name.startswith("GIT_") or name.startswith(_KEPT))
    return {name: os.environ[name] for name in kept} | _FIXED


@dataclass(frozen=True)
class Reply:
    status: int
    output: bytes
    complaint: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace").removesuffix("\n")


class Git:
    """Runs one short-lived git command at a time in a folder, so there is nothing to close."""

    def __init__(self, folder: Path, variables: Mapping[str, str | Path] | None = None) -> None:
        self._folder = folder
        self._variables = {name: str(value) for name, value in (variables or {}).items()}

    @classmethod
    def bare(cls, git_dir: Path, **variables: str | Path) -> "Git":
        return cls(git_dir, {"GIT_DIR": git_dir, **variables})

    def __call__(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        """The text printed by a command that is expected to work."""
        return self.expect(*arguments, stdin=stdin).text

    def expect(self, *arguments: str | Path, stdin: bytes = b"", statuses: tuple[int, ...] = (0,)) -> Reply:
        reply = self.attempt(*arguments, stdin=stdin)
        if reply.status not in statuses:
            raise InfraError(f"git {arguments[0]} failed in {self._folder}: {reply.complaint[-2000:]}")
        return reply

    def attempt(self, *arguments: str | Path, stdin: bytes = b"") -> Reply:
        command: Command = ["git", "-C", self._folder, *arguments]
        with child(command, env=environment() | self._variables, stdin=PIPE, stdout=PIPE, stderr=PIPE) as git:
            output, complaint = git.communicate(stdin)
        return Reply(git.returncode, output, complaint.decode(errors="replace").strip())


class GitObject(NamedTuple):
    id: str
    kind: str
    content: bytes


class Objects:
    """A repository's objects, from one git that stays. Starting one for each question would be most of a job's time.

    git ends when its input closes, so at the latest with us. It finds objects that arrive after its start.
    """

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._lock = threading.Lock()
        self._process: Popen[bytes] | None = None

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

    def _start(self) -> Popen[bytes]:
        command: Command = [find_program("git"), "--git-dir", self._git_dir, "cat-file", "--batch"]
        process = Popen(command, env=environment(), stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        weakref.finalize(self, _end, process)
        return process

    def _ask(self, process: Popen[bytes], name: str) -> GitObject | None:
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


def _end(process: Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()
