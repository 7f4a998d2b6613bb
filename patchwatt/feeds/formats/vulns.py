"""The kernel CNA's vulns repository: `cve/STATE/YEAR/CVE-*.{json,dyad,sha1}`. The folder is the state."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from patchwatt.errors import UsageError
from patchwatt.feeds.commits import commit_id, distinct, kernel_links
from patchwatt.feeds.formats import cna, links
from patchwatt.feeds.formats.documents import (
    MALFORMED,
    Document,
    check_density,
    english,
    explain,
    list_of,
    spelled,
    text_of,
)
from patchwatt.feeds.record import Period, Record, State
from patchwatt.text import decode
from patchwatt.versions import Version

_PATH = re.compile(r"/(published|rejected)/[0-9]{4}/(CVE-[0-9]{4}-[0-9]{4,19})\.(json|dyad|sha1)$")


@dataclass(slots=True)
class _Files:
    """What is kept of one CVE's files, which may come in any order."""

    cve: str
    state: State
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
        state: State = "rejected" if path[1] == "rejected" else "published"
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

    def builders(self) -> Iterator[tuple[str, Callable[[], Record]]]:
        for name in sorted(self._files):
            yield name, partial(self._build, name)

    def _describe(self, files: _Files, document: Document) -> Record:
        container = document["containers"]["cna"]
        affected = list_of(container, "affected")
        record = Record(
            files.cve,
            files.state,
            title=text_of(container, "title"),
            description=english(list_of(container, "descriptions")),
            files=cna.files_in(affected),
            format="kernel-vulns",
            feed=self.source,
        )
        if files.dyad:
            return record
        linked = kernel_links(links.text_with_links("", container))
        return cna.with_ranges(replace(record, linked_commits=linked), affected)

    def _build(self, name: str) -> Record:
        files = self._files.pop(name)
        if files.problem:
            raise UsageError(files.problem)
        record = files.described or Record(files.cve, files.state, format="kernel-vulns", feed=self.source)
        listed = distinct(filter(None, map(commit_id, files.sha1.split())))
        if files.dyad:
            return _with_unplaced(_with_dyad(record, files.dyad), listed)
        if record.tracks_backports or (len(listed) == 1 and not record.fixes):
            return _with_unplaced(record, listed)
        return replace(record, fixes=distinct(record.fixes, listed), linked_commits=listed)


def in_state_of_folder(name: str, record: Record | None) -> Record | None:
    """For one JSON file of the repository, given alone: it says PUBLISHED even after it was rejected."""
    path = _PATH.search(name)
    return replace(record, state="rejected") if record and path and path[1] == "rejected" else record


def _with_unplaced(record: Record, listed: tuple[str, ...]) -> Record:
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
        backports=cna.backports_of(stable),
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
