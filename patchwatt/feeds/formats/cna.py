"""The kernel CNA's `affected` lists. No field marks a commit's branch, but commits are in the order of release."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from patchwatt.feeds.commits import commit_id, distinct
from patchwatt.feeds.formats.documents import Document, list_of, spelled, text_of, version_of
from patchwatt.feeds.record import Backport, Period, Record
from patchwatt.text import storable
from patchwatt.versions import Version

ORGANISATIONS = ("416baaa9-dc9f-4396-8d5f-8c081fb06d67", "f4215fc3-5b6b-47ff-a258-f7189bd81038")
_PREAMBLE = "In the Linux kernel, the following vulnerability has been resolved:"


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
