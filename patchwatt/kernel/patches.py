"""Makes a commit in the mirror out of patches, or out of the edits in a user's work tree."""

import logging
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.kernel.isolated_git import Git
from patchwatt.kernel.origin import Clone, locate
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.series import Patch

_GIT_DIFF_WITHOUT_PREFIX = re.compile(rb"^diff --git (.+) \1$", re.MULTILINE)
_TOP_FOLDER = re.compile(rb"^--- .*\n\+\+\+ ([^/\s]+)/", re.MULTILINE)
log = logging.getLogger(__name__)

_SOURCES = ("*.c", "*.h", "*.S")
_FILES_NAMED = 3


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


def commit_work_tree(repository: Repository) -> str:
    """What `git commit --all` would record. Without edits, that is HEAD."""
    clone = locate(repository.source)
    if not isinstance(clone, Clone) or Path(clone.source) == clone.git_dir:
        raise UsageError(f"{repository.name} has no work tree. Name the change with --post REF or --patch FILE.")
    head, git = repository.resolve("HEAD"), _reader(repository, clone)
    if conflict := git("ls-files", "--unmerged").partition("\n")[0].partition("\t")[2]:
        raise UsageError(f"{clone.source} is in the middle of a merge. Resolve {conflict} first.")
    if untracked := git("ls-files", "--others", "--exclude-standard", "--", *_SOURCES).splitlines():
        named = ", ".join(untracked[:_FILES_NAMED]) + ", ..." * (len(untracked) > _FILES_NAMED)
        log.warning("Warning: left out, since git does not track them: %s. `git add` takes them in.", named)
    diff = git.expect("diff-index", "--patch", "--binary", "--ignore-submodules", head, "--").output
    if not diff:
        return head
    return apply_patches(repository, head, [Patch(Path(clone.source), diff, "Uncommitted changes")])


def _reader(repository: Repository, clone: Clone) -> Git:
    """With the clone's index and objects, but the mirror's configuration: the clone's may name programs to run."""
    places: dict[str, str | Path] = {
        "GIT_DIR": clone.git_dir,
        "GIT_COMMON_DIR": repository.git_dir,
        "GIT_OBJECT_DIRECTORY": clone.common_dir / "objects",
        "GIT_WORK_TREE": clone.source,
    }
    if _is_set(clone, "core.autocrlf", "true"):
        raise UsageError(f"{clone.source} has core.autocrlf on, so its files are not Linux's. Commit, and give --post.")
    # On a file system without modes or links, every script would seem edited.
    off = [key for key in ("core.fileMode", "core.symlinks") if _is_set(clone, key, "false")]
    places["GIT_CONFIG_COUNT"] = str(len(off))
    for number, key in enumerate(off):
        places |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": "false"}
    return Git(Path(clone.source), places | {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "0"})


def _is_set(clone: Clone, key: str, value: str) -> bool:
    return clone.git.attempt("config", "--type=bool", key).text == value
