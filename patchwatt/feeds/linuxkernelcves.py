"""linuxkernelcves: `kernel_cves`, with backports from `stream_fixes` or `stream_data` and first tags from `cmts`."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from patchwatt.base.errors import UsageError
from patchwatt.base.versions import Version
from patchwatt.feeds.cna import backports_of
from patchwatt.feeds.record import (
    CVE_PATTERN,
    Document,
    OnProblem,
    Period,
    Record,
    commit_id,
    cve_id,
    spelled,
    text_of,
    unless_malformed,
    version_of,
)

_RECORD_KEYS = {
    "fixes",
    "breaks",
    "ref_urls",
    "affected_versions",
    "cmt_msg",
    "nvd_text",
    "rejected",
    "vendor_specific",
}
_STREAM = re.compile(r"\d\.\d+")


class LinuxKernelCves:
    def __init__(self) -> None:
        self._documents: dict[str, list[tuple[str, Document]]] = {"cves": [], "fixes": [], "data": [], "cmts": []}
        self._tags: Document = {}
        self._backports: dict[str, dict[str, tuple[Version, str]]] = {}
        self._outstanding: set[str] = set()

    @property
    def is_snapshot(self) -> bool:
        return any(self._documents.values())

    def add(self, name: str, document: Any) -> bool:
        """Whether the document is one of this feed's files."""
        kind = _kind_of(document) if isinstance(document, dict) else None
        if kind:
            self._documents[kind].append((name, document))
        return kind is not None

    def records(self, report: OnProblem) -> Iterator[tuple[str, Record]]:
        """Each with the name of its file."""
        self._tags = {commit: tag for _, commit, tag in self._entries("cmts")}
        for name, stream, releases in self._entries("data"):
            with unless_malformed(f"{name}: {stream[:60]}", report):
                self._outstanding.update(map(cve_id, releases.get("outstanding", ())))
                for release, entries in releases.items():
                    for cve in entries if release != "outstanding" else ():
                        self._add_backport(name, cve, Version.try_parse(release), entries[cve], report)
        for name, cve, streams in self._entries("fixes"):  # It comes last, and so wins: it is kept up longer.
            with unless_malformed(f"{name}: {cve[:60]}", report):
                for entry in streams.values():
                    self._add_backport(name, cve, version_of(entry, "fixed_version"), entry, report)
        undescribed = self._backports.keys() | self._outstanding
        for name, key, entry in self._entries("cves"):
            undescribed.discard(key.strip().upper())
            with unless_malformed(f"{name}: {key[:60]}", report):
                yield name, self._build(key, entry)
        yield from ((cve, self._build(cve, {})) for cve in undescribed)

    def _entries(self, kind: str) -> Iterator[tuple[str, str, Any]]:
        for name, document in sorted(self._documents[kind], key=lambda each: each[0]):
            yield from ((name, key, entry) for key, entry in document.items())

    def _add_backport(self, name: str, cve: str, version: Version | None, entry: Document, report: OnProblem) -> None:
        commit = commit_id(text_of(entry, "cmt_id"))
        if not version or not commit:
            report(f"{name}: a backport of {cve[:60]} ({version or 'no version'}) is unreadable and left out.")
        elif version.branch:  # A stream also lists what its first release inherited from mainline.
            self._backports.setdefault(cve_id(cve), {})[version.branch] = version, commit

    def _build(self, key: str, entry: Document) -> Record:
        cve = cve_id(key)
        is_rejected, is_vendor = _flag(entry, "rejected"), _flag(entry, "vendor_specific")
        fix = None if is_vendor else commit_id(text_of(entry, "fixes"))
        first, last = _affected_versions(entry)
        introduced = first or version_of(self._tags, text_of(entry, "breaks"))
        fixed = None if is_vendor else last or version_of(self._tags, fix or "")
        backports = {} if is_vendor else self._backports.get(cve, {})
        return Record(
            cve=cve,
            state="rejected" if is_rejected else "published",
            is_state_stated=is_rejected,
            fixes=(fix,) if fix else (),
            fixed_in=spelled(fixed),
            title=text_of(entry, "cmt_msg") or text_of(entry, "alt_msg"),
            description=text_of(entry, "nvd_text"),
            backports=backports_of(backports.values()),
            periods=(Period(spelled(introduced), spelled(fixed)),) if introduced or fixed else (),
            tracks_backports=bool(self._documents["fixes"] or self._documents["data"]),
            vendor_specific=is_vendor,
            format="linuxkernelcves",
        )


def _affected_versions(entry: Document) -> tuple[Version | None, Version | None]:
    """The first bad tag and the first fixed one."""
    match text_of(entry, "affected_versions").lower().split():
        case [] | ["unk"]:
            return None, None
        case [first, "to", last] if all(tag == "unk" or Version.try_parse(tag) for tag in (first, last)):
            return Version.try_parse(first), Version.try_parse(last)
    raise UsageError("affected_versions is not like 'v4.1 to v4.7'.")


def _flag(entry: Document, key: str) -> bool:
    value = str(entry.get(key) or False).lower()
    if value not in ("true", "false", "1"):
        raise UsageError(f"{key} is neither true nor false.")
    return value != "false"


def _kind_of(document: Document) -> str | None:
    """By the first entries that are whole, so that a malformed one does not hide the format."""
    for key, entry in islice(document.items(), 20):
        if isinstance(entry, str) and len(key) == 40 and commit_id(key) and Version.try_parse(entry):
            return "cmts"
        if not isinstance(entry, dict) or not entry:
            continue
        if CVE_PATTERN.fullmatch(key.strip()):
            if not _RECORD_KEYS.isdisjoint(entry):
                return "cves"
            if all(_STREAM.fullmatch(stream) for stream in entry):
                return "fixes"
        elif _STREAM.fullmatch(key) and any(release.startswith((key, "outstanding")) for release in entry):
            return "data"
    return None
