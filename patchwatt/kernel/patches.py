"""Patch files as people save them: a plain diff, or mails from format-patch, b4 or a mail program."""

import codecs
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.kernel.isolated_git import Git
from patchwatt.kernel.repository import Repository

LARGEST_PATCH_MB = 100

_MAIL = re.compile(rb"(From \S+ .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?Subject:")
_DIFF = re.compile(rb"^(diff --git |--- .*\n\+\+\+ )", re.MULTILINE)
_GIT_DIFF_WITHOUT_PREFIX = re.compile(rb"^diff --git (.+) \1$", re.MULTILINE)
_PLACE_IN_SERIES = re.compile(rb"^Subject: *\[[^\]]*?\b(\d+)/(\d+)\]", re.MULTILINE)


@dataclass(frozen=True)
class Patch:
    file: Path
    subject: str | None
    diff: bytes


def read_series(repository: Repository, file: Path) -> list[Patch]:
    content = _with_unix_line_ends(_read(file)).lstrip(b"\n")
    series = _split_mails(repository.git, file, content) if _MAIL.match(content) else [Patch(file, None, content)]
    # A cover letter has no diff.
    series = [patch for patch in series if _DIFF.search(patch.diff)]
    if not series:
        raise UsageError(f"{file} holds no diff. Make it with `git diff`, `git format-patch` or `diff -u`.")
    return series


def patched_tree(repository: Repository, commit: str, series: list[Patch]) -> str:
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        git = Git.bare(repository.git_dir, GIT_INDEX_FILE=Path(scratch, "index"))
        git("read-tree", "--end-of-options", commit)
        for patch in series:
            _apply(git, patch, commit)
        return git("write-tree")


def _apply(git: Git, patch: Patch, commit: str) -> None:
    complaints = []
    for strip in ("-p0",) if _GIT_DIFF_WITHOUT_PREFIX.search(patch.diff) else ("-p1", "-p0"):
        reply = git.attempt("apply", "--cached", "--whitespace=nowarn", strip, stdin=patch.diff)
        if reply.status == 0:
            return
        complaints.append(reply.complaint)
    name = f'"{patch.subject}" in {patch.file}' if patch.subject else str(patch.file)
    if git.attempt("apply", "--cached", "--check", "--reverse", stdin=patch.diff).status == 0:
        raise UsageError(f"{name} is already part of {commit[:12]}. Name the commit before it.")
    raise UsageError(
        f"{name} does not apply to {commit[:12]}. Name the commit it was made for.\n{complaints[0][:2000]}"
    )


def _read(file: Path) -> bytes:
    limit = LARGEST_PATCH_MB * 2**20
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the patch {file}: {error.strerror}.") from error
    if len(content) > limit:
        raise UsageError(f"{file} is over {LARGEST_PATCH_MB} MB. Commit the change and name the commit instead.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def _with_unix_line_ends(content: bytes) -> bytes:
    # Where only some lines end in CRLF, those are the patched file's own.
    if content.count(b"\r\n") == content.count(b"\n"):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _split_mails(git: Git, file: Path, content: bytes) -> list[Patch]:
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        git("mailsplit", "-b", "--keep-cr", "-d8", f"-o{scratch}", stdin=content)
        mails = [mail.read_bytes() for mail in sorted(Path(scratch).iterdir())]
        series = []
        for mail in _in_series_order(mails):
            diff = Path(scratch, "diff")
            reply = git.attempt("mailinfo", "--quoted-cr=nowarn", Path(scratch, "message"), diff, stdin=mail)
            if reply.status:
                raise UsageError(f"Cannot read a mail in {file}: {reply.complaint}")
            subject = re.search(r"^Subject: (.*)", reply.text, re.MULTILINE)
            series.append(Patch(file, subject[1] if subject else None, _with_unix_line_ends(diff.read_bytes())))
        return series


def _in_series_order(mails: list[bytes]) -> list[bytes]:
    """A mailbox holds one series in the order in which its mails arrived."""
    places = [place for mail in mails if (place := _PLACE_IN_SERIES.search(mail.partition(b"\n\n")[0]))]
    by_number = {int(place[1]): mail for place, mail in zip(places, mails, strict=False)}
    is_one_series = len(by_number) == len(mails) and len({place[2] for place in places}) == 1
    return [by_number[number] for number in sorted(by_number)] if is_one_series else mails
