"""Git as it behaves for everyone: without the user's configuration, hooks and GIT_* variables."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import git

from patchwatt.errors import InfraError
from patchwatt.processes import find_program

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
    return {name: value for name, value in os.environ.items() if not _is_dropped(name)} | _FIXED


def _is_dropped(name: str) -> bool:
    return name.startswith("GIT_") and not name.startswith(_KEPT)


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
        self._variables = _FIXED | {name: str(value) for name, value in (variables or {}).items()}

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
        # GitPython can add variables but not remove them.
        unset = [f"--unset={name}" for name in os.environ if _is_dropped(name) and name not in self._variables]
        launcher = [find_program("setpriv"), "--pdeathsig", "TERM", "--", *(["env", *unset] if unset else [])]
        runner: Any = git.Git()
        process = runner.execute(
            [*launcher, "git", "-C", str(self._folder), *map(str, arguments)],
            as_process=True,
            istream=subprocess.PIPE,
            env=self._variables,
        )
        with process.proc as running:
            try:
                output, complaint = running.communicate(stdin)
            finally:
                running.terminate()
        return Reply(running.returncode, output, complaint.decode(errors="replace").strip())
