"""A team's own table of CVE ids and commits, as CSV, TSV or xlsx."""

import io
import re
from dataclasses import dataclass

from patchwatt.base import tables
from patchwatt.base.errors import UsageError
from patchwatt.base.text import decode, keyword, storable
from patchwatt.base.versions import MAINLINE, Version, branch_name
from patchwatt.feeds.record import (
    CVE_PATTERN,
    Backport,
    CveState,
    OnProblem,
    Record,
    commit_id,
    commit_in_link,
    distinct,
    spelled,
)

REQUIRED = {
    "cve": ("cve id", "cves", "cve ids", "cve number", "cve name", "vulnerability id", "vulnerability", "id"),
    "commit": (
        *("fix commit", "fix commits", "fixing commit", "fixed commit", "commits", "commit id", "commit ids"),
        *("commit hash", "commit sha", "fix hash", "fix sha", "fixes", "fix", "fixed by", "mainline fix"),
        *("mainline commit", "upstream commit", "upstream fix", "sha", "sha1", "hash", "git commit", "commit url"),
        *("commit link", "patch"),
    ),
}
OPTIONAL = {
    "fixed_in": ("fixed version", "fixed in version", "fix version", "first fixed", "version", "release"),
    "branch": ("stable branch", "stream"),
    "title": ("subject", "summary"),
    "description": (),
    "state": ("status",),
}
_NOTHING = ("", "-", "--", "\u2013", "\u2014", "?", "n/a", "#n/a", "na", "none", "null", "unk", "unknown", "tbd")
# As the kernel cites a commit: `commit a1b2c3d4e5f6 ("subject")`. A subject may hold quotes, brackets and ids.
_SUBJECT = re.compile(
    r"""\(\s*["\u201c].{0,500}?["\u201d]\s*\)"""
    r"""|(?<=[0-9a-f]{7})\s+\([\w/, .-]{1,60}: (?![0-9a-f]{7,40}\b)(?:[^()]|\([^()]*\)){0,500}\)"""
    r"|(?<!\S)(?:commit|upstream\.?|fixes:)(?!\S)",
    re.I | re.S,
)
_LOST_ZERO = ("3.1", "4.1", "4.2", "5.1", "6.1", "7.1")

_Row = tuple[int, dict[str, str], list[str]]
"""Its line, its cells by column, and any cells to the right of the header."""


@dataclass(frozen=True)
class _Entry:
    commits: tuple[str, ...]
    version: Version | None
    branch: str | None
    cells: dict[str, str]


def read(data: bytes, name: str, report: OnProblem, *, allow_headerless: bool) -> list[Record]:
    if data.startswith(b"CVEid: (breaks)"):
        raise UsageError(f"{name} is only a summary of linuxkernelcves. Give its repository, or kernel_cves.json.")
    try:
        with tables.open_tables(io.BufferedReader(io.BytesIO(data)), name, REQUIRED, OPTIONAL) as found:
            rows = [(line, each.named(cells), each.surplus(cells)) for each in found for line, cells in each.lines()]
    except tables.NoHeaderError:
        if not allow_headerless or not (rows := _headerless(data, name)):
            raise
    entries: dict[str, list[_Entry]] = {}
    spoiled: set[str] = set()
    for line, named, surplus in rows:
        cell, where = named["cve"], f"{name}, line {line}"
        if cell.startswith(("#", "```")) or not (cell or named["commit"]):
            continue
        if not (cves := _cves_in(cell)):
            report(f"{where}: {cell[:60]!r} is not a CVE id, so the row is left out.")
            continue
        try:
            entry = _entry(named, surplus, lambda problem: report(f"{where}: {problem}"))  # noqa: B023
        except UsageError as error:
            # The other rows alone would be a part of the fix, taken for the whole.
            report(f"{where}: {', '.join(cves)} is left out: {error}")
            spoiled.update(cves)
        else:
            for cve in cves:
                entries.setdefault(cve, []).append(entry)
    return [_record(cve, its_entries) for cve, its_entries in entries.items() if cve not in spoiled]


def _headerless(data: bytes, name: str) -> list[_Row]:
    """Only a table with nothing but ids, commits and versions is plain enough to read without its header."""
    if data.startswith(tables.WORKBOOK_START):
        lines = [line for sheet in tables.read_sheets(data, name) for line in sheet]
    else:
        lines = [(number, [line]) for number, line in enumerate(decode(data, name).splitlines(), 1)]
    rows: list[_Row] = []
    for number, cells in lines:
        text = _SUBJECT.sub(" ", " ".join(cells)).strip()
        if text.startswith("#") or not (words := _words(text)):
            continue
        cves = [word for word in words if CVE_PATTERN.fullmatch(word)]
        versions = [word for word in words if Version.try_parse(word)]
        commits = [word for word in words if not CVE_PATTERN.fullmatch(word) and not Version.try_parse(word)]
        if not rows and not (cves and commits and all(map(_commit, commits))):
            if cves or len(words) > 1:  # It may be a header that says these commits are not fixes.
                return []
            continue
        found = {"cve": " ".join(cves) or text, "commit": " ".join(commits), "fixed_in": " ".join(versions)}
        rows.append((number, found, []))
    return rows


def _entry(named: dict[str, str], surplus: list[str], report: OnProblem) -> _Entry:
    cells = {column: cell for column, cell in named.items() if cell.lower() not in _NOTHING}
    words = _cited(cells.get("commit", ""))
    whole = _cited(",".join([cells.get("commit", ""), *surplus]))
    if surplus and list(named) == ["cve", "commit"] and all(map(_commit, whole)):
        words = whole
    elif surplus and (_commit(surplus[0]) or any(_commit(cells.get(column, "")) for column in OPTIONAL)):
        raise UsageError("the row has more cells than the header. Put quotes around a cell with several commits.")
    if unreadable := next((word for word in words if not _commit(word)), None):
        raise UsageError(f"{unreadable[:60]!r} is not a commit. Give 7 to 40 hex digits, or a link, in a text cell.")
    version = _version(cells["fixed_in"], report) if "fixed_in" in cells else None
    branch = branch_name(_unambiguous(cells["branch"])) if "branch" in cells else None
    if branch and version and version.branch not in (None, branch):
        raise UsageError(f"{version} is not a release of {branch}.")
    return _Entry(distinct(filter(None, map(_commit, words))), version, branch, cells)


def _record(cve: str, entries: list[_Entry]) -> Record:
    groups: dict[str, list[_Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.branch or (entry.version and entry.version.branch) or MAINLINE, []).append(entry)
    fixes, fixed_in, backports = tuple[str, ...](), None, []
    for branch, group in groups.items():
        commits = distinct(commit for entry in group for commit in entry.commits)
        versions = [entry.version for entry in group if entry.version]
        if branch == MAINLINE:
            fixes, fixed_in = commits, max(versions, default=None)
        elif commits:
            backports.append(Backport(branch, commits, spelled(max((v for v in versions if v.branch), default=None))))
    is_unplaced = len(groups) == 1 and not any(entry.branch for entry in entries)
    states = {keyword(entry.cells.get("state", "")) for entry in entries}
    state: CveState = "rejected" if states & {"rejected", "reject", "withdrawn"} else "published"
    return Record(
        cve=cve,
        state=state,
        is_state_stated=state == "rejected" or "published" in states,
        fixes=fixes,
        fixed_in=spelled(fixed_in),
        title=_first(entries, "title"),
        description=_first(entries, "description"),
        backports=tuple(backports),
        own_fix=distinct(commit for entry in entries for commit in entry.commits) if is_unplaced else (),
        format="team",
    )


def _version(cell: str, report: OnProblem) -> Version | None:
    try:
        return Version.parse(_unambiguous(cell))
    except UsageError as error:
        report(f"the version is left out: {error}")
        return None


def _unambiguous(cell: str) -> str:
    """Undo what a spreadsheet does to a version that it takes for a number."""
    if isinstance(cell, tables.NumberCell) and cell in _LOST_ZERO:
        raise UsageError(f"the number {cell} may mean {cell} or {cell}0. Write v{cell} or v{cell}0.")
    return f"{cell}.0" if re.fullmatch("[3-9]", cell) else cell.lstrip("'").replace(",", ".")


def _cves_in(cell: str) -> list[str]:
    return list(dict.fromkeys(f"CVE-{year}-{number}" for year, number in CVE_PATTERN.findall(keyword(cell))))


def _words(cell: str) -> list[str]:
    """A semicolon followed by `key=` is part of a link."""
    return [
        word for word in re.split(r"""(?:[\s,|"'\[\]]|;(?!\w+=))+""", cell) if word not in ("", "=", "+", "&", "and")
    ]


def _cited(cell: str) -> list[str]:
    return _words(_SUBJECT.sub(" ", cell))


def _commit(word: str) -> str | None:
    return commit_in_link(word) if "/" in word else commit_id(keyword(word))


def _first(entries: list[_Entry], column: str) -> str:
    return storable(str(next((entry.cells[column] for entry in entries if column in entry.cells), "")))
