"""Applies patches to a commit, in the mirror and without a work tree."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.kernel.isolated_git import Git
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.series import Patch

_GIT_DIFF_WITHOUT_PREFIX = re.compile(rb"^diff --git (.+) \1$", re.MULTILINE)
_TOP_FOLDER = re.compile(rb"^--- .*\n\+\+\+ ([^/\s]+)/", re.MULTILINE)


def apply_patches(repository: Repository, commit: str, patches: Sequence[Patch]) -> str:
    """One commit on `commit` with all of them."""
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        git = Git.bare(repository.git_dir, GIT_INDEX_FILE=Path(scratch, "index"))
        git("read-tree", "--end-of-options", commit)
        top_level = set(git.expect("ls-tree", "--name-only", commit).output.split())
        for patch in patches:
            _apply(git, patch, commit, _strips_for(patch, top_level))
        tree = git("write-tree")
    return repository.commit_tree(tree, commit, subject_of_several(patches[0].subject or "Patch", len(patches) - 1))


def subject_of_several(subject: str, others: int) -> str:
    return f"{subject} (and {others} more)" if others else subject


def _strips_for(patch: Patch, top_level: set[bytes]) -> tuple[str, ...]:
    """A diff that only adds files applies either way, so the likelier comes first."""
    if _GIT_DIFF_WITHOUT_PREFIX.search(patch.diff):
        return ("-p0",)
    named = set(_TOP_FOLDER.findall(patch.diff))
    return ("-p0", "-p1") if named and named <= top_level else ("-p1", "-p0")


def _apply(git: Git, patch: Patch, commit: str, strips: Sequence[str]) -> None:
    complaints = []
    for strip in strips:
        reply = git.attempt("apply", "--cached", "--whitespace=nowarn", strip, stdin=patch.diff)
        if reply.status == 0:
            return
        complaints.append(reply.complaint)
    name = f'"{patch.subject}" in {patch.file}' if patch.subject else str(patch.file)
    if git.attempt("apply", "--cached", "--check", "--reverse", stdin=patch.diff).status == 0:
        raise UsageError(f"{name} is already part of {commit[:12]}. Name the commit before it.")
    raise UsageError(
        f"{name} does not apply to {commit[:12]}. Name the commit it was made for.\n{complaints[0][:2000]}"
    )
