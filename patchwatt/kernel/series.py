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
_REPLY = re.compile(r"(\[[^\]]*\]\s*)*(re|aw|sv|回复)\s*[:\N{FULLWIDTH COLON}]", re.IGNORECASE)
_PLACE = re.compile(r"\b(\d{1,5})/(\d{1,5})\b")
_VERSION = re.compile(r"(?:\b|(?<=patch))v(\d{1,3})\b(?!\.)", re.IGNORECASE)


@dataclass(frozen=True)
class Patch:
    file: Path
    diff: bytes
    subject: str | None = None
    tags: str = ""
    """What stands in brackets before a mail's subject."""


@dataclass(frozen=True)
class Series:
    patches: list[Patch]
    base_commit: str | None = None
    """What `git format-patch --base` recorded."""


def read_series(git: Git, places: Sequence[Path]) -> Series:
    patches: list[Patch] = []
    bases: list[bytes] = []
    for file, content in read_patch_files(places):
        found = list(_mails(git, file, content)) if _MAIL.match(content) else [Patch(file, content)]
        if file in places and not any(each.subject or _DIFF.search(each.diff) for each in found):
            raise _no_diff([file])
        patches += (each for each in found if _DIFF.search(each.diff))  # A cover letter has none.
        bases += _BASE_COMMIT.findall(content)
    if not patches:
        raise _no_diff(places)
    return Series(_in_order(_once_each(patches)), bases[0].decode() if bases else None)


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
            tags = "Re:" if _REPLY.match(heading) else tags
            yield Patch(file, with_unix_line_ends(diff.read_bytes()), subject[1] if subject else None, tags)


def _once_each(patches: list[Patch]) -> list[Patch]:
    """Without a reviewer's suggestions, unless there is nothing else, and without the copy that a second list sent."""
    patches = [each for each in patches if each.tags != "Re:"] or patches
    numbered = [each for each in patches if _PLACE.search(each.tags)]
    if len(numbered) < len(patches):
        return patches
    return list({(each.tags, each.subject, each.diff.partition(b"\n-- \n")[0]): each for each in patches}.values())


def _in_order(patches: list[Patch]) -> list[Patch]:
    """A mailbox holds a series in the order in which its mails arrived. Several series stay as they were given."""
    _refuse_two_versions(patches)
    places = [place for each in patches if (place := _PLACE.search(each.tags))]
    by_number = {int(place[1]): each for place, each in zip(places, patches, strict=False)}
    if len(by_number) < len(patches) or len(totals := {int(place[2]) for place in places}) > 1:
        return patches
    if (total := totals.pop()) > len(patches):
        log.warning("Warning: the series has %d patches, and only %s were given.", total, sorted(by_number))
    return [by_number[number] for number in sorted(by_number)]


def _refuse_two_versions(patches: list[Patch]) -> None:
    versions: dict[str | None, int] = {}
    for patch in (each for each in patches if each.subject):
        version = int(found[1]) if (found := _VERSION.search(patch.tags)) else 1
        if (other := versions.setdefault(patch.subject, version)) != version:
            raise UsageError(
                f'{patch.file} holds v{other} and v{version} of "{patch.subject}". Save one version, as `b4 am` does.'
            )
