"""What the kernel's CNA publishes: the `affected` lists of its records, and its vulns repository.

No field of a list marks a commit's branch, but commits are in the order of release. The repository has the files
`cve/STATE/YEAR/CVE-*.{json,dyad,sha1}`, and the folder is the state.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from patchwatt.base.errors import UsageError
from patchwatt.base.text import decode, storable
from patchwatt.base.versions import Version
from patchwatt.feeds.record import (
    MALFORMED,
    Backport,
    CveState,
    Document,
    OnProblem,
    Period,
    Record,
    check_density,
    commit_id,
    distinct,
    english,
    explain,
    kernel_links,
    list_of,
    spelled,
    text_of,
    text_with_links,
    unless_malformed,
    version_of,
)

ORGANISATIONS = ("416baaa9-dc9f-4396-8d5f-8c081fb06d67", "f4215fc3-5b6b-47ff-a258-f7189bd81038")
_PREAMBLE = "In the Linux kernel, the following vulnerability has been resolved:"
_PATH = re.compile(r"/(published|rejected)/[0-9]{4}/(CVE-[0-9]{4}-[0-9]{4,19})\.(json|dyad|sha1)$")


def title_in(description: str) -> str:
    rest = description.removeprefix(_PREAMBLE)
    return rest.strip().partition("\n")[0] if rest != description else ""


def files_in(affected: list[Document]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(storable(file) for product in affected for file in list_of(product, "programFiles")))


def with_ranges(record: Record, affected: list[Document]) -> Record:
    causes, releases, branches, introduced, mainline = dict[str, str](), set(), set(), [], None
    for entry in (entry for product in affected for entry in list_of(product, "versions")):
        kind = text_of(entry, "versionType")
        if kind == "git":
            if commit := commit_id(text_of(entry, "lessThan")):
                causes.setdefault(commit, text_of(entry, "version"))
        elif not (version := version_of(entry, "version")):
            continue
        elif kind == "original_commit_for_fix":
            mainline = version
        elif text_of(entry, "status") == "unaffected":
            mainline = mainline or (None if version.branch else version)
            releases.add(version)
        elif version.branch:
            branches.add(version.branch)
            releases.add(version_of(entry, "lessThan") or version.release)
        else:
            introduced.append(version)
    record = replace(record, files=files_in(affected), affected_branches=tuple(sorted(branches)))
    record = with_ordered_fixes(record, causes, releases, mainline)
    if record.stable_only and introduced:
        record = replace(record, stable_only=False)
    if introduced or mainline:
        record = replace(record, periods=(Period(spelled(min(introduced, default=None)), spelled(mainline)),))
    return record


def with_ordered_fixes(
    record: Record, causes: Mapping[str, str], releases: Iterable[Version], mainline: Version | None
) -> Record:
    """`causes` maps each fix, in order, to the commit that its range starts at. Only what must be so is claimed."""
    commits = distinct(causes, record.linked_commits)
    stable = sorted({release for release in releases if release.branch})
    record = replace(record, fixed_in=spelled(mainline), linked_commits=distinct((*commits, *record.linked_commits)))
    if len(commits) == len(stable) + 1:
        at = sum(release < mainline for release in stable) if mainline else len(stable)
        backports = backports_of(zip(stable, commits[:at] + commits[at + 1 :], strict=True))
        return replace(record, fixes=(commits[at],), backports=backports, tracks_backports=True)
    if commits and len(commits) == len(stable) and not mainline:
        backports = backports_of(zip(stable, commits, strict=True))
        return replace(record, backports=backports, tracks_backports=True, stable_only=bool(record.affected_branches))
    if len(commits) <= len(stable) or len(commits) != len(causes):
        return record
    fixes = commits[-1:] if mainline and all(release < mainline for release in stable) else ()
    uses = Counter(causes.values())
    lone = [commit for commit, cause in zip(commits, causes.values(), strict=True) if uses[cause] == 1]
    paired = _pair_across_gaps(
        [commit for commit in commits if commit not in fixes],
        sorted([*stable, *([mainline] if mainline and not fixes else [])]),
        lone,
    )
    fixes = fixes or ((paired[mainline],) if mainline in paired else ())
    placed = {backport.branch: backport for backport in backports_of(paired.items())}
    unsure = {
        each.branch: Backport(each.branch, (), str(each)) for each in stable if each.branch and each not in paired
    }
    backports = tuple((placed | unsure).values())
    known = {*fixes, *(commit for backport in backports for commit in backport.commits)}
    unplaced = tuple(commit for commit in commits if commit not in known)
    return replace(record, fixes=fixes, backports=backports, unplaced=unplaced, tracks_backports=True)


def _pair_across_gaps(commits: list[str], releases: list[Version], lone: list[str]) -> dict[Version, str]:
    """A branch that got the bug and its fix in one release has a commit in the list, but no version.

    It had the bug from a backport, so it is one of the `lone` commits, whose range starts where no other does. A pair
    holds if it is the same whether the first or the last of those are the ones without a version.
    """
    lone = [commit for commit in lone if commit in commits]
    if not 0 < (gaps := len(commits) - len(releases)) <= len(lone):
        return {}
    early, late = ([commit for commit in commits if commit not in left] for left in (lone[:gaps], lone[-gaps:]))
    return {release: one for release, one, other in zip(releases, early, late, strict=True) if one == other}


def backports_of(fixes: Iterable[tuple[Version, str]]) -> tuple[Backport, ...]:
    """A branch that got several commits is fixed in the release of the last."""
    by_branch: dict[str, Backport] = {}
    for version, commit in sorted(fixes, key=lambda fix: (fix[0].series, fix[0].patch)):
        if branch := version.branch:
            earlier = by_branch[branch].commits if branch in by_branch else ()
            by_branch[branch] = Backport(branch, distinct((*earlier, commit)), str(version))
    return tuple(by_branch.values())


@dataclass(slots=True)
class _Files:
    """What is kept of one CVE's files, which may come in any order."""

    cve: str
    state: CveState
    described: Record | None = None
    """From the JSON. Its ranges are filled in only if there was no .dyad yet."""
    dyad: str = ""
    sha1: str = ""
    problem: str | None = None


class Vulns:
    def __init__(self, source: str) -> None:
        self.source = source
        self.is_snapshot = False
        self._files: dict[str, _Files] = {}

    def add(self, name: str, data: bytes) -> bool:
        """Whether the file belongs to this format."""
        path = _PATH.search(name)
        if not path:
            return False
        self.is_snapshot |= path.start() >= len(self.source)
        state: CveState = "rejected" if path[1] == "rejected" else "published"
        files = self._files.setdefault(name[:-5], _Files(path[2], state))
        try:
            text = decode(data, name)
            if path[3] == "json":
                check_density(data, name)
                files.described = self._describe(files, json.loads(text, strict=False))
            elif path[3] == "dyad":
                files.dyad = "\n".join(row for line in text.splitlines() if (row := line.partition("#")[0].strip()))
            else:
                files.sha1 = text
        except (json.JSONDecodeError, RecursionError) as error:
            files.problem = f"its .json is cut short or not valid ({error})."
        except MALFORMED as error:
            files.problem = f"in its .{path[3]}, {explain(error)}"
        return True

    def records(self, report: OnProblem) -> Iterator[tuple[str, Record]]:
        """Each with the name of its files."""
        for name in sorted(self._files):
            with unless_malformed(f"{name}: the record", report):
                yield name, self._build(self._files.pop(name))

    def _describe(self, files: _Files, document: Document) -> Record:
        container = document["containers"]["cna"]
        affected = list_of(container, "affected")
        record = Record(
            files.cve,
            files.state,
            title=text_of(container, "title"),
            description=english(list_of(container, "descriptions")),
            files=files_in(affected),
            format="kernel-vulns",
            feed=self.source,
        )
        if files.dyad:
            return record
        return with_ranges(replace(record, linked_commits=kernel_links(text_with_links("", container))), affected)

    def _build(self, files: _Files) -> Record:
        if files.problem:
            raise UsageError(files.problem)
        record = files.described or Record(files.cve, files.state, format="kernel-vulns", feed=self.source)
        listed = distinct(filter(None, map(commit_id, files.sha1.split())))
        if files.dyad:
            return _with_listed(_with_dyad(record, files.dyad), listed)
        if record.tracks_backports or (len(listed) == 1 and not record.fixes):
            return _with_listed(record, listed)
        return replace(record, fixes=distinct(record.fixes, listed), linked_commits=listed)


def in_state_of_folder(name: str, record: Record) -> Record:
    """For one JSON file of the repository, given alone: it says PUBLISHED even after it was rejected."""
    path = _PATH.search(name)
    return replace(record, state="rejected") if path and path[1] == "rejected" else record


def _with_listed(record: Record, listed: tuple[str, ...]) -> Record:
    """The .sha1 names the fix. The ranges give one mainline commit for each cause, and so may lack a part of it."""
    backported = distinct((commit for backport in record.backports for commit in backport.commits), listed)
    fixes = distinct((*record.fixes, *(commit for commit in listed if commit not in backported)), listed)
    return replace(record, fixes=fixes, stable_only=record.stable_only and not fixes, linked_commits=())


def _with_dyad(record: Record, dyad: str) -> Record:
    mainline, stable, branches, unfixed_since = [], [], set(), []
    is_mainline_affected = False
    for row in dyad.splitlines():
        introduced, fixed, commit = _parse_row(row)
        if introduced and introduced.branch:
            branches.add(introduced.branch)
        else:
            is_mainline_affected = True
            unfixed_since.append(introduced)
        if fixed and commit:
            if fixed.branch:
                stable.append((fixed, commit))
            else:
                mainline.append((fixed, commit, introduced.release if introduced and introduced.branch else introduced))
    mainline.sort(key=lambda fix: fix[0])
    periods = [Period(spelled(introduced), str(fixed)) for fixed, _, introduced in mainline]
    periods = periods or [Period(spelled(introduced), None) for introduced in unfixed_since]
    return replace(
        record,
        fixes=distinct(commit for _, commit, _ in mainline),
        fixed_in=periods[-1].fixed_in if periods else None,
        backports=backports_of(stable),
        periods=tuple(dict.fromkeys(periods)),
        affected_branches=tuple(sorted(branches)),
        tracks_backports=True,
        stable_only=not mainline and not is_mainline_affected,
    )


def _parse_row(row: str) -> tuple[Version | None, Version | None, str | None]:
    """`bad_version:bad_commit:fixed_version:fixed_commit`, with zeros for unknown or never."""
    fields = row.split(":")
    if len(fields) == 4:
        introduced, fixed, commit = Version.try_parse(fields[0]), Version.try_parse(fields[2]), commit_id(fields[3])
        if (introduced or fields[0] == "0") and ((fixed and commit) or fields[2:] == ["0", "0"]):
            return introduced, fixed, commit
    raise UsageError(f"its .dyad has the unreadable row {row[:120]!r}.")
