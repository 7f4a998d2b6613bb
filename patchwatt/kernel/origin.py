"""What a user's `--tree` or `repository` setting names: a clone on this machine, or a URL."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from patchwatt.errors import UsageError
from patchwatt.kernel.isolated_git import Git
from patchwatt.urls import split_login, without_secrets

SCHEMES = ("https", "http", "git", "ssh")
_CURE = "Name a git clone of Linux, or its URL."
_SSH_SHORTHAND = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:[^:].*")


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
        raise UsageError(f"{without_secrets(repr(source))} is not a repository. {_CURE}")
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
        raise UsageError(f"{folder} does not exist, or you may not read it. {_CURE}")
    git = Git(folder.resolve())
    questions = ("--git-dir", "--git-common-dir", "--is-inside-work-tree", "--show-prefix")
    reply = git.attempt("rev-parse", "--path-format=absolute", *questions)
    if reply.status:
        raise UsageError(f"{folder} is not a git repository that you can read. {_CURE}")
    git_dir, common_dir, in_work_tree, prefix = os.fsdecode(reply.output).split("\n")[:4]
    if in_work_tree != "true":
        return Clone(git_dir, Path(git_dir), Path(common_dir))
    top = git("rev-parse", "--show-toplevel") if prefix else str(folder.resolve())
    # An unpacked tarball may lie inside some unrelated repository, such as a home folder under git.
    if prefix and git.attempt("cat-file", "-e", f"HEAD:{prefix}").status:
        raise UsageError(f"{folder} is not a git repository, and the one around it, {top}, does not track it. {_CURE}")
    return Clone(top, Path(git_dir), Path(common_dir))
