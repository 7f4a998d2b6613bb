"""Reading a source from start to end. It gives all its records or an error, never a part."""

import hashlib
import io
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import hash_of, hash_of_file
from patchwatt.base.progress import Progress, silent
from patchwatt.base.tables import NoHeaderError
from patchwatt.base.text import MAX_TITLE, json_documents, looks_like_json, storable
from patchwatt.feeds import sources, team
from patchwatt.feeds.advisories import page_in, recognise
from patchwatt.feeds.archives import Unpacker, is_searched, is_wanted
from patchwatt.feeds.cna import Vulns, in_state_of_folder
from patchwatt.feeds.linuxkernelcves import LinuxKernelCves
from patchwatt.feeds.merge import merge
from patchwatt.feeds.record import CVE_PATTERN, Record, check_density, unless_malformed
from patchwatt.feeds.sources import canonical, download, is_bare_repository, kind_of, local_path
from patchwatt.kernel.isolated_git import Git

READER_VERSION = 2
"""Raise it when the same input gives other records, so that unchanged feeds are read again."""
MAX_PAGES = 1000
PAGE_PAUSE_SECONDS = 6.0
"""What NVD asks of a client that has no key."""
FORMATS = "the kernel's vulns repository, linuxkernelcves, CVE JSON 5, OSV, NVD, or a table of CVE ids and commits"
MAX_DESCRIPTION = 100_000
MAX_FILES = 1000
MAX_PROBLEMS = 1000

# The top of a public feed's repository is what comes before this.
_PUBLIC_LAYOUT = re.compile(
    r"/(?:cve/(?:published|rejected)/[0-9]{4}/CVE-|cves/[0-9]{4}/[0-9]+xxx/CVE-|data/kernel_cves\.json$)"
)
_WHOLE_FEED_FILE = re.compile(r"/(?:kernel_cves|stream_fixes|stream_data|cmts)[^/]*$")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

_File = tuple[str, IO[bytes]]


@dataclass(frozen=True)
class Feed:
    source: str
    fingerprint: str
    all_records: list[Record]
    """With the rejections of CVEs that may or may not be the kernel's: a rejected record no longer says."""
    problems: list[str]
    complete: bool
    """Whether this is a snapshot of a whole public feed, which should never shrink much."""

    @property
    def records(self) -> list[Record]:
        return [record for record in self.all_records if record.is_about_kernel]


def read_feed(
    source: str, cache: Path, known_fingerprint: str | None = None, progress: Progress = silent
) -> Feed | None:
    """None if the source still has `known_fingerprint`."""
    name, kind = canonical(source), kind_of(source)
    collector, unpacker = _Collector(name), Unpacker()
    # A fingerprint is the reader's version, a hash of the content, and for HTTP the server's validators.
    version, _, rest = (known_fingerprint or "").partition(" ")
    known_content, _, validators = (rest if version == str(READER_VERSION) else "").partition(" ")

    def collect(content: str, files: Iterable[_File]) -> Feed | None:
        if content == known_content:
            return None
        try:
            for count, (path, data) in enumerate(member for file in files for member in unpacker.unpack(*file)):
                if count % 500 == 0:
                    progress(f"reading {name}", count)
                collector.add(storable(path), data)
            # The first page does not show whether the others have changed.
            return collector.finish("" if collector.has_pages else f"{READER_VERSION} {content} {validators}")
        except UsageError as error:  # The user cannot mend a server's feed, and the next try may find it whole.
            raise (UsageError if kind == "local" else InfraError)(str(error)) from None

    try:
        if kind == "local":
            path = local_path(source)
            return collect(*(_committed(name, path) if is_bare_repository(path) else _on_disk(path)))
        cache.mkdir(parents=True, exist_ok=True)
        if kind == "git":
            return collect(*_committed(name, sources.update_mirror(source, cache, progress)))
        with tempfile.TemporaryFile(dir=cache) as file:
            if (stated := download(source, {}, file, json.loads(validators or "{}"), progress)) is None:
                return None
            validators = json.dumps(stated)
            file.seek(0)
            return collect(hashlib.file_digest(file, "sha256").hexdigest(), _pages(source, file, collector, progress))
    except OSError as error:
        failure = UsageError if kind == "local" else InfraError
        raise failure(f"Cannot read {error.filename or name}: {error.strerror}.") from None


def _committed(name: str, git_dir: Path) -> tuple[str, Iterator[_File]]:
    tree = Git.bare(git_dir)("rev-parse", "--verify", "HEAD^{tree}")
    return tree, ((f"{name}/{path}", io.BytesIO(data)) for path, data in sources.files_of(git_dir, tree))


def _on_disk(path: Path) -> tuple[str, Iterator[_File]]:
    def opened(names: list[str]) -> Iterator[_File]:
        for name in names:
            with open(name, "rb") as file:  # noqa: PTH123  (Path objects cost a third of the time in a large folder)
                yield name, file

    if path.is_file():
        return hash_of_file(path), opened([str(path)])
    if not path.is_dir():
        raise UsageError(f"There is no file or folder {path}. Give the path or the URL of a feed.")
    files = sorted(_files_under(path))
    stamps = [(file, (stat := os.stat(file)).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]  # noqa: PTH116
    return hash_of(stamps), opened(files)


def _pages(url: str, file: IO[bytes], collector: "_Collector", progress: Progress) -> Iterator[_File]:
    """`file` holds the first. Each one, once it is collected, says how to ask for the next."""
    asked: list[dict[str, str]] = []
    yield collector.source, file
    while page := collector.next_pages.pop(collector.source, None):
        if page in asked or len(asked) == MAX_PAGES:
            raise InfraError(f"The pages of {collector.source} do not come to an end. Nothing was changed.")
        asked.append(page)
        collector.has_pages = True
        time.sleep(PAGE_PAUSE_SECONDS if "startIndex" in page else 0)
        download(url, page, file, {}, progress)
        yield collector.source, file


def _files_under(folder: Path) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    start = len(str(folder).rstrip("/")) + 1
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if is_searched(f"{parent}/{name}/"[start:])]
        paths = (f"{parent}/{name}" for name in names)
        yield from (path for path in paths if is_wanted(path[start:]) and os.path.isfile(path))  # noqa: PTH113


class _Collector:
    """Tells the format of each file of a source, and gathers one record for each CVE."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.problems: list[str] = []
        self.next_pages: dict[str, dict[str, str]] = {}
        """For each file that is a reply of an API, the query for the page after it."""
        self.has_pages = False
        self._found: dict[str, list[tuple[str, Record]]] = {}
        self._left_out = self._untold = 0
        self._tables: list[tuple[str, list[Record], list[str]]] = []
        self._public_folders: set[str] = set()
        self._vulns = Vulns(source)
        self._linuxkernelcves = LinuxKernelCves()

    def add(self, name: str, data: bytes) -> None:
        is_alone = "/" not in name[len(self.source) :]
        if not is_alone and (public := _PUBLIC_LAYOUT.search(name)):
            self._public_folders.add(name[: public.start() + 1])
        if not is_alone and (self._vulns.add(name, data) or name.endswith((".sha1", ".dyad"))):
            return
        try:
            if looks_like_json(data) or (name.endswith(".json") and not data.strip()):
                check_density(data, name)
                for document in json_documents(data, name, self._report):
                    self._add_document(name, document)
            else:
                self._add_table(name, data, is_meant=is_alone or name.lower().endswith(_TABLE_SUFFIXES))
        except UsageError as error:
            if is_alone or _WHOLE_FEED_FILE.search(name):
                raise
            self._report(str(error))

    def finish(self, fingerprint: str) -> Feed:
        for name in filter(self.next_pages.get, self.next_pages):
            self._report(f"{name}: the pages after this one, unless you saved them too. From a URL, all are read.")
        for table in self._tables:
            self._keep_table(*table)
        for name, record in (*self._vulns.records(self._report), *self._linuxkernelcves.records(self._report)):
            self._keep(name, record)
        if not self._found and not self._left_out:
            cause = " ".join(self.problems[:3]) or f"patchwatt reads {FORMATS}."
            raise UsageError(f"{self.source} has no CVE record. {cause}")
        if not self._found:
            self._report(f"{self.source}: none of its {self._left_out} records is a CVE of the Linux kernel.")
        records = [self._within_limits(self._one_record(self._found[cve])) for cve in sorted(self._found)]
        if self._untold:
            self.problems.append(f"{self.source}: {self._untold} more.")
        is_complete = self._vulns.is_snapshot or self._linuxkernelcves.is_snapshot
        return Feed(self.source, fingerprint, records, self.problems, is_complete)

    def _add_document(self, name: str, document: Any) -> None:
        if isinstance(document, dict) and (page := page_in(document)):
            document, self.next_pages[name] = page
        if isinstance(document, list):
            are_records = [self._add_entry(name, entry) for entry in document]
            for number, is_record in enumerate(are_records if any(are_records) else (), 1):
                if not is_record:
                    self._report(f"{name}: entry {number} is not a CVE record.")
        elif self._add_entry(name, document) or self._linuxkernelcves.add(name, document):
            return
        elif CVE_PATTERN.search(name.rpartition("/")[2]) or _WHOLE_FEED_FILE.search(name):
            raise UsageError(f"{name} has no CVE record in a known format. patchwatt reads {FORMATS}.")

    def _add_entry(self, name: str, entry: Any) -> bool:
        if not isinstance(entry, dict) or not (recognised := recognise(entry)):
            return False
        label, read = recognised
        with unless_malformed(f"{name}: {str(label or 'a record')[:60]}", self._report):
            if record := read():
                self._keep(name, in_state_of_folder(name, record))
            else:
                self._left_out += 1
        return True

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
                self._keep(name, record)
        elif name.lower().endswith(_TABLE_SUFFIXES):
            self._report(f"{name}, which lies within a public feed. If it is your team's, name it as a feed by itself.")

    def _keep(self, name: str, record: Record) -> None:
        self._found.setdefault(record.cve, []).append((name, record))

    def _one_record(self, found: list[tuple[str, Record]]) -> Record:
        if len(found) == 1:
            record = found[0][1]
            return record if record.feed == self.source else replace(record, feed=self.source)
        # Of two files of one format the later name wins, which suits names with a date in them.
        merged = merge((replace(record, feed=name) for name, record in found), last_name_wins=True)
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
