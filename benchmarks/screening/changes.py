"""The screening benchmark's changes: each `.c` file that differs between two releases, as one commit on the older."""

import hashlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patchwatt.base.progress import silent
from patchwatt.kernel.isolated_git import DATE, EMAIL, NAME, Git
from patchwatt.ui.demo.history import Demo, demo_repository
from patchwatt.ui.demo.source import File, files_of, obtain_releases

TAGS = "refs/tags/changed/"


@dataclass(frozen=True)
class Change:
    name: str
    pre: str
    post: str


@dataclass(frozen=True)
class Changes:
    repository: Path
    drawn: list[Change]
    """All of them in random order, so that the first N are a fair sample for every N."""
    fixes: list[Change]


def draw_changes(folder: Path, source: Path | None, seed: int) -> Changes:
    releases = obtain_releases(folder / "downloads", source, silent)
    demo = demo_repository(folder, releases.old.parent)
    git = Git.bare(demo.repository)
    base = git("rev-parse", demo.base)
    if not git("for-each-ref", "--count=1", TAGS):
        git("fast-import", "--quiet", stdin=b"".join(_commits(_changed_files(git, base, releases.new), base)))
    tagged = git("for-each-ref", "--format=%(subject)%00%(objectname)", TAGS).splitlines()
    drawn = [Change(path, base, commit) for path, commit in sorted(line.split("\0") for line in tagged)]
    random.Random(seed).shuffle(drawn)
    return Changes(demo.repository, drawn, _fixes(demo, base))


def _fixes(demo: Demo, base: str) -> list[Change]:
    parents = [base, *demo.fixes.values()]
    return [Change(cve, parent, commit) for parent, (cve, commit) in zip(parents, demo.fixes.items(), strict=False)]


def _changed_files(git: Git, base: str, release: Path) -> Iterator[File]:
    entries = (entry.partition("\t") for entry in git("ls-tree", "-r", "-z", base).split("\0"))
    blobs = {path: facts.split()[-1] for facts, _, path in entries if path.endswith(".c")}
    for file in files_of(release):
        if file.path in blobs and blobs[file.path] != _blob_id(file.content):
            yield file


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def _commits(files: Iterator[File], base: str) -> Iterator[bytes]:
    for number, file in enumerate(files):
        yield f"commit {TAGS}{number}\ncommitter {NAME} <{EMAIL}> {DATE}\n".encode()
        yield _data(file.path.encode())
        yield f"from {base}\nM {file.mode:o} inline {file.path}\n".encode()
        yield _data(file.content)


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)
