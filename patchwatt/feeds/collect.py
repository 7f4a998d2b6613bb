"""Telling the format of each file of a source, and gathering one record for each CVE."""

import re
from collections.abc import Callable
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
from patchwatt.text import MAX_TITLE, storable

FORMATS = "the kernel's vulns repository, linuxkernelcves, CVE JSON 5, OSV, NVD, or a table of CVE ids and commits"

MAX_DESCRIPTION = 100_000
MAX_FILES = 1000
MAX_PROBLEMS = 1000

# The top of a public feed's repository is what comes before this.
_PUBLIC_LAYOUT = re.compile(
    r"/(?:cve/(?:published|rejected)/[0-9]{4}/CVE-|cves/[0-9]{4}/[0-9]+xxx/CVE-|data/kernel_cves\.json$)"
)
_WHOLE_FEED_FILE = re.compile(r"/(?:kernel_cves|stream_fixes|stream_data|cmts)[^/]*$")
_JSON_READERS = (cve5, nvd, osv)
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


class Collector:
    def __init__(self, source: str) -> None:
        self.source = source
        self.problems: list[str] = []
        self.is_complete = False
        self._found: dict[str, list[tuple[str, Record]]] = {}
        self._left_out = self._untold = 0
        self._tables: list[tuple[str, list[Record], list[str]]] = []
        self._public_folders: set[str] = set()
        self._next_pages: dict[str, dict[str, str]] = {}
        self._vulns = vulns.Vulns(source)
        self._linuxkernelcves = LinuxKernelCves()

    def add(self, member: Member) -> None:
        name = storable(member.name)
        is_alone = "/" not in name[len(self.source) :]
        if not is_alone and (public := _PUBLIC_LAYOUT.search(name)):
            self._public_folders.add(name[: public.start() + 1])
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

    def take_next_page(self) -> dict[str, str] | None:
        """What to add to the source's URL, if the source itself was a page and not the last."""
        return self._next_pages.pop(self.source, None)

    def finish(self) -> list[Record]:
        for name in self._next_pages:
            self._report(f"{name}: the pages after this one, unless you saved them too. From a URL, all are read.")
        for table in self._tables:
            self._keep_table(*table)
        for name, build in (*self._vulns.builders(), *self._linuxkernelcves.builders(self._report)):
            self._keep(name, build)
        self.is_complete = self._vulns.is_snapshot or self._linuxkernelcves.is_snapshot
        if not self._found and not self._left_out:
            cause = " ".join(self.problems[:3]) or f"patchwatt reads {FORMATS}."
            raise UsageError(f"{self.source} has no CVE record. {cause}")
        if not self._found:
            self._report(f"{self.source}: none of its {self._left_out} records is a CVE of the Linux kernel.")
        records = [self._within_limits(self._one_record(self._found[cve])) for cve in sorted(self._found)]
        if self._untold:
            self.problems.append(f"{self.source}: {self._untold} more.")
        return records

    def _add_document(self, name: str, document: Any) -> None:
        if isinstance(document, dict) and isinstance(document.get("vulnerabilities"), list):
            self._note_page(name, nvd.next_page(document))
            document = document["vulnerabilities"]
        if isinstance(document, dict) and (isinstance(document.get("vulns"), list) or "next_page_token" in document):
            token = document.get("next_page_token")
            self._note_page(name, {"page_token": str(token)} if token else {})
            document = document.get("vulns", [])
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

    def _note_page(self, name: str, following: dict[str, str]) -> None:
        self._next_pages.pop(name, None)
        if following:
            self._next_pages[name] = following

    def _add_entry(self, name: str, entry: Any) -> bool:
        for reader in _JSON_READERS:
            if isinstance(entry, dict) and (label := reader.label_of(entry)):
                self._keep(name, lambda: vulns.in_state_of_folder(name, reader.read(entry)), label)  # noqa: B023
                return True
        return False

    def _add_table(self, name: str, data: bytes, *, is_meant: bool) -> None:
        """A file that is not `is_meant` as a table may be any text, such as a README."""
        problems: list[str] = []
        try:
            records = team.read(data, name, problems.append, allow_headerless=is_meant)
        except UsageError as error:
            if is_meant and isinstance(error, NoHeaderError):
                raise UsageError(f"{error} patchwatt reads {FORMATS}.") from None
            if is_meant or name.endswith(".json"):
                raise
            return
        if is_meant or records:
            self._tables.append((name, records, problems))

    def _keep_table(self, name: str, records: list[Record], problems: list[str]) -> None:
        """A team's word outranks every feed, so no file of a public feed may pass for it."""
        if not name.startswith(tuple(self._public_folders)):
            for problem in problems:
                self._report(problem)
            for record in records:
                self._found.setdefault(record.cve, []).append((name, record))
        elif name.lower().endswith(_TABLE_SUFFIXES):
            self._report(f"{name}, which lies within a public feed. If it is your team's, name it as a feed by itself.")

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

    def _within_limits(self, record: Record) -> Record:
        title, description = record.title[:MAX_TITLE], record.description[:MAX_DESCRIPTION]
        files = tuple(file for file in record.files[:MAX_FILES] if len(file) <= MAX_TITLE)
        if (title, description, files) == (record.title, record.description, record.files):
            return record
        self._report(
            f"{record.cve}: what is past the limits of {MAX_TITLE} characters for a title or path, "
            f"{MAX_DESCRIPTION:,} for a description, and {MAX_FILES:,} files."
        )
        return replace(record, title=title, description=description, files=files)

    def _report(self, problem: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(storable(problem))
        else:
            self._untold += 1
