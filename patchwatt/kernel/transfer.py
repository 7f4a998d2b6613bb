"""`git clone` and `git fetch`: with progress, without prompts, and given up when the other side falls silent."""

import os
import re
import select
import subprocess
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from patchwatt.errors import InfraError
from patchwatt.kernel.isolated_git import environment
from patchwatt.kernel.origin import Origin, Remote
from patchwatt.processes import child
from patchwatt.progress import Progress
from patchwatt.urls import GitSettings, git_variables, without_secrets

STALL_SECONDS = 300.0

_COUNTER = re.compile(r"(?:remote: )?([A-Za-z ]+): +\d+% \((\d+)/(\d+)\)")
_NEVER_ASK = {"GIT_ASKPASS": "false", "SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force", "GCM_INTERACTIVE": "0"}
_NETWORK_SETTINGS = r"^(http|url|credential|ssh)\.|^core\.(sshcommand|gitproxy)$"


def transfer(origin: Origin, arguments: list[str | Path], progress: Progress, stall_seconds: float) -> None:
    is_remote = isinstance(origin, Remote)
    variables, name = environment() | _NEVER_ASK, origin.source
    if isinstance(origin, Remote):
        variables |= git_variables(origin.url, _users_network_settings())
    last_words: deque[str] = deque(maxlen=6)
    progress(f"fetching {name}")
    with child(["git", *arguments], env=variables, cwd="/", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as git:
        assert git.stderr
        try:
            for line in _lines(git.stderr.fileno(), stall_seconds if is_remote else None):
                if counter := _COUNTER.match(line):
                    progress(f"fetching {name}: {counter[1].lower()}", int(counter[2]), int(counter[3]))
                else:
                    last_words.append(line)
        except TimeoutError:
            raise InfraError(f"{name} sent nothing for {stall_seconds:g} s. Check the network and try again.") from None
        if git.wait():
            complaint = without_secrets("\n".join(last_words))
            raise InfraError(f"Could not fetch {name}. Check the address and your access to it.\n{complaint}")


def _lines(descriptor: int, patience: float | None) -> Iterator[str]:
    unfinished = b""
    while select.select([descriptor], [], [], patience)[0]:
        chunk = os.read(descriptor, 65536)
        *lines, unfinished = re.split(rb"[\r\n]", unfinished + (chunk or b"\n"))
        yield from (line.decode(errors="replace").strip() for line in lines if line.strip())
        if not chunk:
            return
    raise TimeoutError


def _users_network_settings() -> GitSettings:
    """Proxies, certificates and logins decide whether a server is reached, so they are all that we keep."""
    variables = os.environ | {"GIT_DIR": os.devnull}
    command = ["git", "config", "--null", "--get-regexp", _NETWORK_SETTINGS]
    with child(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as git:
        entries = os.fsdecode(git.communicate()[0]).split("\0")[:-1]
    parts = (entry.partition("\n") for entry in entries)
    return [(key, value if has_value else "true") for key, has_value, value in parts]
