"""Which files and lines differ between two commits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from patchwatt.kernel.repository import Repository

Status = Literal["added", "deleted", "modified"]

_STATUSES: dict[bytes, Status] = {b"A": "added", b"D": "deleted"}
_HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_CHANGED_MEMBER = re.compile(
    rb"(?m)^@@ .* @@ (?:typedef )?((?:struct|union) \w+) ?\{\n(?:[-+].*\n)*?[-+]\t+[A-Za-z_][^\n=;]*;"
)


@dataclass(frozen=True)
class Hunk:
    """As in `git diff -U0`. A side with a count of 0 starts at the line before the gap."""

    pre_start: int
    pre_count: int
    post_start: int
    post_count: int


@dataclass(frozen=True)
class FileChange:
    path: str
    status: Status
    hunks: tuple[Hunk, ...]
    """Empty for a binary file, an empty file and a change of mode."""
    structures: tuple[str, ...] = ()
    """Those that gain, lose or change a member, as far as git's headings of the hunks tell."""

    @property
    def pre_lines(self) -> tuple[int, ...]:
        """The numbers of the lines that were removed or replaced."""
        return tuple(hunk.pre_start + offset for hunk in self.hunks for offset in range(hunk.pre_count))

    @property
    def post_lines(self) -> tuple[int, ...]:
        """The numbers of the lines that were added or replace others."""
        return tuple(hunk.post_start + offset for hunk in self.hunks for offset in range(hunk.post_count))


def change_between(repository: Repository, pre: str, post: str) -> tuple[FileChange, ...]:
    """A renamed file is one deleted and one added."""
    options = ("-r", "-z", "--raw", "--patch", "--unified=0", "--no-renames", "--end-of-options")
    listing, _, patch = repository.git.expect("diff-tree", *options, pre, post, "--").output.partition(b"\0\0")
    fields = listing.split(b"\0") if listing else []
    sections = iter(re.split(rb"(?m)^diff --git ", patch)[1:])
    changes = []
    for modes_and_status, path in zip(fields[::2], fields[1::2], strict=True):
        letter = modes_and_status[-1:]
        # A file that became a link, or the reverse, is printed as a deletion and then an addition.
        section = next(sections) + (next(sections) if letter == b"T" else b"")
        hunks = tuple(Hunk(*(int(number or 1) for number in header)) for header in _HUNK_HEADER.findall(section))
        structures = tuple(dict.fromkeys(name.decode() for name in _CHANGED_MEMBER.findall(section)))
        changes.append(FileChange(path.decode(errors="replace"), _STATUSES.get(letter, "modified"), hunks, structures))
    return tuple(changes)


def moved_line(hunks: Iterable[Hunk], line: int) -> int | None:
    """The number that a line has after the change, or None if the change replaces or deletes it."""
    shift = 0
    for hunk in hunks:
        first = hunk.pre_start if hunk.pre_count else hunk.pre_start + 1  # An insertion names the line before it.
        if line < first:
            break
        if line < first + hunk.pre_count:
            return None
        shift += hunk.post_count - hunk.pre_count
    return line + shift
