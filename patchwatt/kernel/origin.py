"""What a user's `--tree` or `repository` setting names, a clone on this machine or a URL, and fetching from it."""

import os
import re
import select
import subprocess
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.processes import child
from patchwatt.base.progress import Progress
from patchwatt.base.urls import GitSettings, git_variables, split_login, without_secrets
from patchwatt.kernel.isolated_git import Git, environment

SCHEMES = ("https", "http", "git", "ssh")
_ADVICE = "Name a git clone of Linux, or its URL."
_SSH_SHORTHAND = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:[^:].*")
STALL_SECONDS = 300.0

_COUNTER = re.compile(r"(?:remote: )?([A-Za-z ]+): +\d+% \((\d+)/(\d+)\)")
_NEVER_ASK = {"GIT_ASKPASS": "false", "SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force", "GCM_INTERACTIVE": "0"}
_NETWORK_SETTINGS = r"^(http|url|credential|ssh)\.|^core\.(sshcommand|gitproxy)$"


@dataclass(frozen=True)
class Clone:
    source: str
    """The top of the work tree, or the bare repository."""
    git_dir: Path
    common_dir: Path
    """Where the objects are. Linked work trees share it, and so share a mirror."""

    @property
    def git(self) -> Git:
        return Git.bare(self.git_dir)


@dataclass(frozen=True)
class Remote:
    url: str = field(repr=False)
    """As it was given, with any login."""

    @property
    def source(self) -> str:
        """All that is stored, shown or passed to git as an argument."""
        return without_secrets(split_login(self.url)[0])


Origin = Clone | Remote


def locate(source: str) -> Origin:
    if not source.strip() or not source.isprintable():
        raise UsageError(f"{without_secrets(repr(source))} is not a repository. {_ADVICE}")
    scheme, is_url, _ = source.partition("://")
    if is_url and scheme == "file":
        return _clone_at(Path(unquote(urlsplit(source).path)))
    if is_url and scheme not in SCHEMES:
        raise UsageError(f"A repository's URL must start with one of {', '.join(SCHEMES)}, not {scheme!r}.")
    folder = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if is_url or (_SSH_SHORTHAND.fullmatch(source) and not os.path.lexists(folder)):
        return Remote(source.rstrip("/"))
    return _clone_at(folder)


def with_login(source: str, configured: str | None) -> str:
    """A stored address has no login. The setting supplies it, if it names the same repository."""
    return configured if configured and Remote(configured.rstrip("/")).source == source else source


def _clone_at(folder: Path) -> Clone:
    if not os.access(folder, os.F_OK):
        raise UsageError(f"{folder} does not exist, or you may not read it. {_ADVICE}")
    git = Git(folder.resolve())
    questions = ("--git-dir", "--git-common-dir", "--is-inside-work-tree", "--show-prefix")
    reply = git.attempt("rev-parse", "--path-format=absolute", *questions)
    if reply.status:
        raise UsageError(f"{folder} is not a git repository that you can read. {_ADVICE}")
    git_dir, common_dir, in_work_tree, prefix = os.fsdecode(reply.output).split("\n")[:4]
    if in_work_tree != "true":
        return Clone(git_dir, Path(git_dir), Path(common_dir))
    top = git("rev-parse", "--show-toplevel") if prefix else str(folder.resolve())
    # An unpacked tarball may lie inside some unrelated repository, such as a home folder under git.
    if prefix and git.attempt("cat-file", "-e", f"HEAD:{prefix}").status:
        raise UsageError(
            f"{folder} is not a git repository, and the one around it, {top}, does not track it. {_ADVICE}"
        )
    return Clone(top, Path(git_dir), Path(common_dir))


def transfer(origin: Origin, arguments: list[str | Path], progress: Progress) -> None:
    """`git clone` or `git fetch`: with progress, without prompts, and given up when a server falls silent."""
    variables, name = environment() | _NEVER_ASK, origin.source
    if isinstance(origin, Remote):
        variables |= git_variables(origin.url, _users_network_settings())
    last_words: deque[str] = deque(maxlen=6)
    progress(f"fetching {name}")
    with child(["git", *arguments], env=variables, cwd="/", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as git:
        assert git.stderr
        try:
            for line in _lines(git.stderr.fileno(), STALL_SECONDS if isinstance(origin, Remote) else None):
                if counter := _COUNTER.match(line):
                    progress(f"fetching {name}: {counter[1].lower()}", int(counter[2]), int(counter[3]))
                else:
                    last_words.append(line)
        except TimeoutError:
            raise InfraError(f"{name} sent nothing for {STALL_SECONDS:g} s. Check the network and try again.") from None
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
