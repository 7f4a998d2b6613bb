"""Telling the format of each file of a source, and gathering one record for each CVE."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from patchwatt.errors import UsageError
from patchwatt.feeds.archives import Member
from patchwatt.feeds.formats import cve5, nvd, osv, team, vulns
from patchwatt.feeds.formats.documents import MALFORMED, documents_in, explain, looks_like_json
from patchwatt.feeds.formats.linuxkernelcves import LinuxKernelCves
from patchwatt.feeds.merge import PRECEDENCE, merge_ranked
from patchwatt.feeds.record import CVE_PATTERN, Record
from patchwatt.tables import NoHeaderError
from patchwatt.text import storable

FORMATS = "the kernel's vulns repository, linuxkernelcves, CVE JSON 5, OSV, NVD, or a table of CVE ids and commits"

_WHOLE_FEED_FILE = re.compile(r"/(?:kernel_cves|stream_fixes|stream_data|cmts)[^/]*$")
_JSON_READERS = (cve5, nvd, osv)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


class Collector:
    def __init__(self, source: str) -> None:
        self.source = source
        self.problems: list[str] = []
        self.is_complete = False
        self._found: dict[str, list[tuple[str, Record]]] = {}
        self._left_out = 0
        self._vulns = vulns.Vulns(source)
        self._linuxkernelcves = LinuxKernelCves()

    def add(self, member: Member) -> None:
        name = storable(member.name)
        is_alone = "/" not in name[len(self.source) :]
        try:
            if not is_alone and self._vulns.add(name, member.data):
                return
            if name.endswith((".sha1", ".dyad")) and not is_alone:
                return
            if looks_like_json(member.data) or (name.endswith(".json") and not member.data.strip()):
                for document in documents_in(member.data, name, self._report):
                    self._add_document(name, document)
            else:
                self._add_table(name, member.data, is_meant=is_alone or name.lower().endswith(_TABLE_SUFFIXES))
        except UsageError as error:
            if is_alone or _WHOLE_FEED_FILE.search(name):
                raise
            self._report(str(error))

    def finish(self) -> list[Record]:
        for name, build in (*self._vulns.builders(), *self._linuxkernelcves.builders(self._report)):
            self._keep(name, build)
        self.is_complete = self._vulns.is_snapshot or self._linuxkernelcves.is_snapshot
        if not self._found and not self._left_out:
            cause = " ".join(self.problems[:3]) or f"patchwatt reads {FORMATS}."
            raise UsageError(f"{self.source} has no CVE record. {cause}")
        if not self._found:
            self._report(f"{self.source}: none of its {self._left_out} records is a CVE of the Linux kernel.")
        return [self._one_record(self._found[cve]) for cve in sorted(self._found)]

    def _add_document(self, name: str, document: Any) -> None:
        if isinstance(document, dict) and isinstance(document.get("vulnerabilities"), list):
            if note := nvd.missing_pages(document):
                self._report(f"{name}: {note}")
            document = document["vulnerabilities"]
        if isinstance(document, dict) and isinstance(document.get("vulns"), list):
            document = document["vulns"]
        if not isinstance(document, list):
            if not self._add_entry(name, document):
                if self._linuxkernelcves.add(name, document):
                    return
                if CVE_PATTERN.search(name.rpartition("/")[2]) or _WHOLE_FEED_FILE.search(name):
                    raise UsageError(f"{name} has no CVE record in a known format. patchwatt reads {FORMATS}.")
            return
        unknown = [at for at, entry in enumerate(document, 1) if not self._add_entry(name, entry)]
        if len(unknown) < len(document):
            for at in unknown:
                self._report(f"{name}: entry {at} is not a CVE record.")

    def _add_entry(self, name: str, entry: Any) -> bool:
        for reader in _JSON_READERS:
            if isinstance(entry, dict) and (label := reader.label_of(entry)):
                self._keep(name, lambda: vulns.in_state_of_folder(name, reader.read(entry)), label)  # noqa: B023
                return True
        return False

    def _add_table(self, name: str, data: bytes, *, is_meant: bool) -> None:
        """A file that is not `is_meant` as a table may be any text, such as a README."""
        try:
            records: Iterable[Record] = team.read(data, name, self._report, allow_headerless=is_meant)
        except UsageError as error:
            if is_meant and isinstance(error, NoHeaderError):
                raise UsageError(f"{error} patchwatt reads {FORMATS}.") from None
            if is_meant or name.endswith(".json"):
                raise
            return
        for record in records:
            self._found.setdefault(record.cve, []).append((name, record))

    def _keep(self, name: str, build: Callable[[], Record | None], label: str = "") -> None:
        try:
            record = build()
        except MALFORMED as error:
            self._report(f"{name}: {label[:60] or 'the record'} is malformed and left out: {explain(error)}")
            return
        if record is None:
            self._left_out += 1
        else:
            self._found.setdefault(record.cve, []).append((name, record))

    def _one_record(self, found: list[tuple[str, Record]]) -> Record:
        if len(found) == 1:
            record = found[0][1]
            return record if record.feed == self.source else replace(record, feed=self.source)
        # Of two files of one format the later name wins, which suits names with a date in them.
        found.sort(key=lambda each: each[0], reverse=True)
        found.sort(key=lambda each: PRECEDENCE.index(each[1].format))
        merged = merge_ranked([replace(record, feed=name) for name, record in found])
        return replace(merged, feed=self.source, sources={})

    def _report(self, problem: str) -> None:
        self.problems.append(storable(problem))
