"""From a fix, as a feed gives it, to the two commits that differ by that fix alone, or to why they would not tell."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import KernelError
from patchwatt.base.versions import Version, fork_of
from patchwatt.kernel.patches import subject_of_several
from patchwatt.kernel.repository import Commit, Repository

MOST_FILES_NAMED = 10
_CITES_UPSTREAM = re.compile(r"^commit [0-9a-f]{40} upstream|^\[ *upstream commit [0-9a-f]{40}", re.I | re.M)
# Older ones by name, since feeds often give just the first, preparatory commit of their series.
CPU_VULNERABILITIES = {
    "Spectre variant 1": ("CVE-2017-5753", "CVE-2019-1125"),
    "Spectre variant 2": ("CVE-2017-5715", "CVE-2021-26401", "CVE-2022-26373", "CVE-2022-27672"),
    "Meltdown": ("CVE-2017-5754",),
    "Speculative Store Bypass": ("CVE-2018-3639",),
    "L1 Terminal Fault": ("CVE-2018-3615", "CVE-2018-3620", "CVE-2018-3646"),
    "Microarchitectural Data Sampling": ("CVE-2018-12126", "CVE-2018-12127", "CVE-2018-12130", "CVE-2019-11091"),
    "iTLB multihit": ("CVE-2018-12207",),
    "TSX Asynchronous Abort": ("CVE-2019-11135",),
    "Special Register Buffer Data Sampling": ("CVE-2020-0543",),
    "Snoop-assisted L1D sampling": ("CVE-2020-0550",),
    "Branch History Injection": ("CVE-2022-0001", "CVE-2022-0002", "CVE-2024-2201"),
    "MMIO Stale Data": ("CVE-2022-21123", "CVE-2022-21125", "CVE-2022-21166"),
    "Retbleed": ("CVE-2022-23816", "CVE-2022-29900", "CVE-2022-29901"),
    "Gather Data Sampling": ("CVE-2022-40982",),
    "Speculative Return Stack Overflow": ("CVE-2023-20569",),
    "Register File Data Sampling": ("CVE-2023-28746",),
    "Indirect Target Selection": ("CVE-2024-28956",),
    "Transient Scheduler Attacks": ("CVE-2024-36350", "CVE-2024-36357"),
    "VMSCAPE": ("CVE-2025-40300",),
}

_MITIGATION_FILE = re.compile(
    r"arch/x86/kernel/cpu/bugs\.c|arch/x86/include/asm/cpufeatures\.h|Documentation/admin-guide/hw-vuln/.*"
)
_USE_A_SWEEP = "One commit says little about its cost: compare its boot option off and on, on an affected CPU."


@dataclass(frozen=True)
class CommitPair:
    pre: str
    post: str
    subject: str


def isolate_fix(repository: Repository, commits: Iterable[str]) -> CommitPair:
    """The first commit's parent, and that parent with only these commits applied. They may come in any order."""
    ids = _full_ids(repository, list(commits))
    ids -= {commit for commit in ids if _is_merge_of(repository, commit, ids)}
    first, *others = _oldest_first(repository, [_read_commit(repository, commit) for commit in ids])
    subject = subject_of_several(repository.subject_of(first.id), len(others))
    post = first.id
    while others and others[0].parent == post:
        post = others.pop(0).id
    if others:
        tree = repository.tree_of(post)
        for commit in others:
            tree = _pick(repository, commit, onto=tree, first=first)
        post = repository.commit_tree(tree, first.parent, subject)
    return CommitPair(first.parent, post, subject)


def commits_on(repository: Repository, commits: Iterable[str], branch: str) -> list[str]:
    """Those that the repository has, and that were made on this stable branch."""

    def is_on_branch(commit: str) -> bool:
        version = Version.try_parse(repository.release_of(commit))
        if not version or version.release != fork_of(branch):
            return False
        # Up to a branch's first release, its Makefile is the same as that of the next merge window.
        return bool(version.branch or _CITES_UPSTREAM.search(repository.git("log", "-1", "--format=%b", commit, "--")))

    return list(filter(is_on_branch, repository.find_commits(commits).values()))


def _full_ids(repository: Repository, given: list[str]) -> set[str]:
    if not given:
        raise KernelError(Outcome.NO_FIX_COMMIT, "No commit is named as the fix.")
    found = repository.find_commits(given)
    if problems := [_why_not_found(repository, commit) for commit in dict.fromkeys(given) if commit not in found]:
        in_part = " The rest of the fix is there, but part of a fix is not measured." if found else ""
        raise KernelError(Outcome.COMMIT_NOT_FOUND, " ".join(problems) + in_part)
    return set(found.values())


def _why_not_found(repository: Repository, commit: str) -> str:
    if len(candidates := repository.commits_starting_with(commit)) > 1:
        return f"{commit} is ambiguous in {repository.name}: it could be {' or '.join(candidates)}."
    return f"{repository.name} has no commit {commit}."


def _is_merge_of(repository: Repository, commit: str, fix: set[str]) -> bool:
    """Refuses a merge that brings anything else, since nothing tells which of that is the fix."""
    if len(repository.git("rev-parse", f"{commit}^@").split()) < 2:
        return False
    brought = repository.git("rev-list", "--no-merges", f"{commit}^-").split()
    if not brought or not fix.issuperset(brought):
        raise KernelError(
            Outcome.NO_FIX_COMMIT,
            f"{commit[:12]} is a merge, and would be charged with all that it brings. Name the commits that are the "
            f"fix, out of `git log --no-merges {commit[:12]}^-`, or compare the whole merge with "
            f"`patchwatt compare --pre {commit[:12]}~ --post {commit[:12]}`.",
        )
    return True


def _read_commit(repository: Repository, commit: str) -> Commit:
    read = repository.commit(commit)
    if not read.parent:
        raise KernelError(Outcome.NO_PARENT_COMMIT, f"{commit[:12]} is a root commit: nothing came before it.")
    if not repository.find_commits([read.parent]):
        raise KernelError(
            Outcome.NO_PARENT_COMMIT,
            f"{repository.name} is a shallow clone that ends at {commit[:12]}. Deepen it with `git fetch --unshallow`.",
        )
    return read


def _oldest_first(repository: Repository, commits: list[Commit]) -> list[Commit]:
    """By ancestry, then by date. Dates alone tie within a series and go wrong with a committer's clock."""

    @cache
    def precedes(one: Commit, other: Commit) -> bool:
        question = ("merge-base", "--is-ancestor", one.id, other.id)
        return one.id == other.parent or repository.git.expect(*question, statuses=(0, 1)).status == 0

    # Where the dates are right, each answer is a "no" that git gives without a walk.
    waiting = sorted(commits, key=lambda commit: (commit.date, commit.id))
    ordered = []
    while waiting:
        ready = next(one for one in waiting if not any(precedes(other, one) for other in waiting if other != one))
        waiting.remove(ready)
        ordered.append(ready)
    return ordered


def _pick(repository: Repository, commit: Commit, onto: str, first: Commit) -> str:
    """A cherry-pick between trees. merge-tree finds the base itself, so it gets a history of three commits."""
    git = repository.git
    base = git("commit-tree", "-m", "base", f"{commit.parent}^{{tree}}")
    ours = git("commit-tree", "-m", "ours", "-p", base, onto)
    theirs = git("commit-tree", "-m", "theirs", "-p", base, f"{commit.id}^{{tree}}")
    merge = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs)
    reply = git.expect("-c", "merge.directoryRenames=true", *merge, statuses=(0, 1))
    tree, *files = filter(None, reply.text.split("\0"))
    if reply.status:
        more = f" and {len(files) - MOST_FILES_NAMED} more" if len(files) > MOST_FILES_NAMED else ""
        raise KernelError(
            Outcome.CONFLICT,
            f"{commit.id[:12]} depends on commits after {first.id[:12]} that are not part of the fix: "
            f"it conflicts in {', '.join(files[:MOST_FILES_NAMED]) or 'a renamed folder'}{more}.",
        )
    return tree


def why_sweep(cve: str, changed_files: Iterable[str]) -> str | None:
    """A mitigation's cost is turned on by boot options and the CPU. Its commit may only add a flag."""
    if name := next((name for name, cves in CPU_VULNERABILITIES.items() if cve in cves), None):
        return f"It is the CPU vulnerability {name}. {_USE_A_SWEEP}"
    if file := next(filter(_MITIGATION_FILE.fullmatch, changed_files), None):
        return f"It changes {file}, so it concerns a CPU mitigation or feature. {_USE_A_SWEEP}"
    return None
