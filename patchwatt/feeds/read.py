"""Reading a source from start to end. It gives all its records or an error, never a part."""

import hashlib
import io
import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from patchwatt.errors import InfraError, UsageError
from patchwatt.feeds import git
from patchwatt.feeds.archives import Member, Unpacker
from patchwatt.feeds.collect import Collector
from patchwatt.feeds.download import Validators, download
from patchwatt.feeds.record import Record
from patchwatt.feeds.selection import is_searched, is_wanted
from patchwatt.feeds.sources import canonical, is_bare_repository, kind_of, local_path
from patchwatt.hashing import hash_of, hash_of_file
from patchwatt.progress import Progress, silent

READER_VERSION = 2
"""Raise it when the same input gives other records, so that unchanged feeds are read again."""
MAX_PAGES = 1000
PAGE_PAUSE_SECONDS = 6.0
"""What NVD asks of a client that has no key."""


@dataclass(frozen=True)
class Feed:
    source: str
    fingerprint: str
    records: list[Record]
    problems: list[str]
    complete: bool
    """Whether this is a snapshot of a whole public feed, which should never shrink much."""
    rejections: list[Record]
    """Of CVEs that may or may not be the kernel's: a rejected record no longer says."""


def read_feed(
    source: str, cache: Path, known_fingerprint: str | None = None, progress: Progress = silent
) -> Feed | None:
    """None if the source still has `known_fingerprint`."""
    name, kind = canonical(source), kind_of(source)
    reading = _Reading(name, known_fingerprint or "", progress)
    try:
        if kind == "local":
            return reading.local(local_path(source))
        cache.mkdir(parents=True, exist_ok=True)
        return (
            reading.http(source, cache) if kind == "http" else reading.tree(*git.update_mirror(source, cache, progress))
        )
    except OSError as error:
        failure = UsageError if kind == "local" else InfraError
        raise failure(f"Cannot read {error.filename or name}: {error.strerror}.") from None


class _Reading:
    def __init__(self, name: str, known: str, progress: Progress) -> None:
        self.name, self.progress = name, progress
        # A fingerprint is the reader's version, a hash of the content, and for HTTP the server's validators.
        version, _, rest = known.partition(" ")
        self.known_content, _, self.known_validators = (rest if version == str(READER_VERSION) else "").partition(" ")
        self.unpacker, self.collector = Unpacker(is_wanted), Collector(name)
        self.later_pages: list[dict[str, str]] = []

    def local(self, path: Path) -> Feed | None:
        if is_bare_repository(path):
            return self.tree(path, git.tree_of(path, "HEAD"))
        if path.is_dir():
            files = sorted(_files_under(path))
            stamps = [(file, (stat := os.stat(file)).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]  # noqa: PTH116
            return self._collect(hash_of(stamps), self._members_of(files))
        if not path.is_file():
            raise UsageError(f"There is no file or folder {path}. Give the path or the URL of a feed.")
        return self._collect(hash_of_file(path), self._members_of([str(path)]))

    def tree(self, git_dir: Path, tree: str) -> Feed | None:
        members = (
            member
            for path, data in git.files_of(git_dir, tree, is_wanted)
            for member in self.unpacker.unpack(f"{self.name}/{path}", io.BytesIO(data), len(data))
        )
        return self._collect(tree, members) if Path(self.name).is_absolute() else self._collect_remote(tree, members)

    def http(self, url: str, cache: Path) -> Feed | None:
        with tempfile.TemporaryFile(dir=cache) as file:
            validators = download(url, {}, file, json.loads(self.known_validators or "{}"), self.progress)
            if validators is None:
                return None
            file.seek(0)
            content = hashlib.file_digest(file, "sha256").hexdigest()
            return self._collect_remote(content, self._pages(url, file), validators)

    def _pages(self, url: str, file: IO[bytes]) -> Iterator[Member]:
        """`file` holds the first. Each one, once it is collected, says how to ask for the next."""
        while True:
            size = file.tell()
            file.seek(0)
            yield from self.unpacker.unpack(self.name, file, size)
            if not (page := self.collector.take_next_page()):
                return
            if page in self.later_pages or len(self.later_pages) == MAX_PAGES:
                raise InfraError(f"The pages of {self.name} do not come to an end. Nothing was changed.")
            self.later_pages.append(page)
            time.sleep(PAGE_PAUSE_SECONDS if "startIndex" in page else 0)
            download(url, page, file, {}, self.progress)

    def _members_of(self, files: list[str]) -> Iterator[Member]:
        for name in files:
            with open(name, "rb") as file:  # noqa: PTH123  (Path objects cost a third of the time in a large folder)
                yield from self.unpacker.unpack(name, file, os.fstat(file.fileno()).st_size)

    def _collect_remote(
        self, content: str, members: Iterable[Member], validators: Validators | None = None
    ) -> Feed | None:
        try:
            return self._collect(content, members, validators)
        except UsageError as error:  # The user cannot mend it, and the next try may find it whole.
            raise InfraError(str(error)) from None

    def _collect(self, content: str, members: Iterable[Member], validators: Validators | None = None) -> Feed | None:
        if content == self.known_content:
            return None
        collector, activity = self.collector, f"reading {self.name}"
        for count, member in enumerate(members):
            if count % 500 == 0:
                self.progress(activity, count)
            collector.add(member)
        records = collector.finish()
        if self.later_pages:  # The first page does not show whether the others have changed.
            content, validators = "pages", None
        fingerprint = f"{READER_VERSION} {content} {json.dumps(validators or {})}"
        kernel = [record for record in records if record.is_about_kernel]
        rejections = [record for record in records if not record.is_about_kernel]
        return Feed(self.name, fingerprint, kernel, collector.problems, collector.is_complete, rejections)


def _files_under(folder: Path) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    start = len(str(folder).rstrip("/")) + 1
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if is_searched(f"{parent}/{name}/"[start:])]
        paths = (f"{parent}/{name}" for name in names)
        yield from (path for path in paths if is_wanted(path[start:]) and os.path.isfile(path))  # noqa: PTH113
