"""From plain diffs and mails, also a whole thread of them, to the patches in the order in which they apply."""

import logging
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email import policy
from email.parser import BytesHeaderParser
from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.kernel.isolated_git import Git
from patchwatt.kernel.patch_files import read_patch_files, with_unix_line_ends

log = logging.getLogger(__name__)

_MAIL = re.compile(rb"(From \S+ .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?Subject:")
_DIFF = re.compile(rb"^(diff --git |--- .*\n\+\+\+ )", re.MULTILINE)
_BASE_COMMIT = re.compile(rb"^base-commit: *([0-9a-f]{12,64})\s*$", re.MULTILINE)
# The tip tree's robot answers with the patch as it was merged.
_REPLY = re.compile(r"\[tip:|(\[[^\]]*\]\s*)*(re|aw|sv|回复)\s*[:\N{FULLWIDTH COLON}]", re.IGNORECASE)
_PLACE = re.compile(r"\b(\d{1,5})/(\d{1,5})\b")
_VERSION = re.compile(r"(?:\b|(?<=patch))v(\d{1,3})\b(?!\.)", re.IGNORECASE)


@dataclass(frozen=True)
class Patch:
    file: Path
    diff: bytes
    subject: str | None = None
    tags: str = ""
    """What stands in brackets before a mail's subject."""
    is_reply: bool = False

    @property
    def place(self) -> tuple[int, int] | None:
        """Its number in its series, and the length of that."""
        return (int(found[1]), int(found[2])) if (found := _PLACE.search(self.tags)) else None

    @property
    def version(self) -> int:
        return int(found[1]) if (found := _VERSION.search(self.tags)) else 1


@dataclass(frozen=True)
class Series:
    patches: list[Patch]
    base_commit: str | None = None
    """What `git format-patch --base` recorded."""
    has_prerequisites: bool = False
    """Other patches lie between that commit and these."""


def read_series(git: Git, places: Sequence[Path]) -> Series:
    mailboxes: dict[Path, list[Patch]] = {}
    bases: list[bytes] = []
    has_prerequisites = False
    for file, content in read_patch_files(places):
        found = list(_mails(git, file, content)) if _MAIL.match(content) else [Patch(file, content)]
        if file in places and not any(each.subject or _DIFF.search(each.diff) for each in found):
            raise _no_diff([file])
        is_in_maildir = file not in places and file.parent.name in ("cur", "new")
        mailboxes.setdefault(file.parent.parent if is_in_maildir else file, []).extend(filter(_is_a_change, found))
        bases += _BASE_COMMIT.findall(content)
        has_prerequisites |= b"\nprerequisite-patch-id:" in content
    if not (patches := [each for mailbox, mails in mailboxes.items() for each in _one_series(mailbox, mails)]):
        raise _no_diff(places)
    _refuse_two_versions(patches)
    return Series(_in_order(patches), bases[0].decode() if bases else None, has_prerequisites)


def _is_a_change(patch: Patch) -> bool:
    """A cover letter is none, even if it shows a diff to the last version."""
    return bool(_DIFF.search(patch.diff)) and not (patch.place and patch.place[0] == 0)


def _no_diff(places: Sequence[Path]) -> UsageError:
    named = ", ".join(map(str, places))
    return UsageError(f"{named} holds no diff. Make it with `git diff`, `git format-patch` or `diff -u`.")


def _mails(git: Git, file: Path, content: bytes) -> Iterator[Patch]:
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        git("mailsplit", "-b", "--keep-cr", "-d8", f"-o{scratch}", stdin=content)
        for mail in [each.read_bytes() for each in sorted(Path(scratch).iterdir())]:
            heading = str(BytesHeaderParser(policy=policy.default).parsebytes(mail)["Subject"] or "").strip()
            diff = Path(scratch, "diff")
            reply = git.attempt("mailinfo", "--quoted-cr=nowarn", Path(scratch, "message"), diff, stdin=mail)
            if reply.status:
                raise UsageError(f"Cannot read a mail in {file}: {reply.complaint}")
            subject = re.search(r"^Subject: (.*)", reply.text, re.MULTILINE)
            tags = "".join(re.findall(r"^(?:\[[^\]]*\]\s*)+", heading))
            yield Patch(
                file,
                with_unix_line_ends(diff.read_bytes()),
                subject[1] if subject else None,
                tags,
                bool(_REPLY.match(heading)),
            )


def _one_series(mailbox: Path, mails: list[Patch]) -> list[Patch]:
    """Without a reviewer's suggestions, unless there is nothing else, and without the copy that a second list sent."""
    own = [each for each in mails if not each.is_reply] or mails
    for reply in (each for each in mails if each not in own):
        log.warning('Warning: left out the diff in a reply to "%s" in %s.', reply.subject, reply.file)
    own = list({(each.tags, each.subject, each.diff.partition(b"\n-- \n")[0]): each for each in own}.values())
    kinds = {(each.version, each.place and each.place[1]): each for each in own}
    if len(kinds) > 1:
        one, other, *_ = (f'"{each.tags}{each.subject}"' for each in kinds.values())
        raise UsageError(
            f"{mailbox} holds more than one series: {one} and {other}. "
            "Save the one that you mean, as `b4 am` does, or give each its own --patch."
        )
    return sorted(own, key=lambda each: each.place or (0, 0))


def _in_order(patches: list[Patch]) -> list[Patch]:
    """The files of one series may come in any order. Several series stay as they were given."""
    by_place = {each.place: each for each in patches if each.place}
    if len(by_place) < len(patches) or len(totals := {total for _, total in by_place}) > 1:
        return patches
    if (total := totals.pop()) > len(patches):
        log.warning(
            "Warning: the series has %d patches, and only %s were given.", total, sorted(n for n, _ in by_place)
        )
    return [by_place[place] for place in sorted(by_place)]


def _refuse_two_versions(patches: list[Patch]) -> None:
    versions: dict[str | None, int] = {}
    for patch in (each for each in patches if each.subject):
        if (other := versions.setdefault(patch.subject, patch.version)) != patch.version:
            raise UsageError(f'There are v{other} and v{patch.version} of "{patch.subject}". Leave one version out.')
