"""Makes a commit in the mirror out of diffs and mails as people save them, or out of the edits in a work tree."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from email import policy
from email.parser import BytesHeaderParser
from itertools import chain
from pathlib import Path

from patchwatt.base.errors import UsageError
from patchwatt.base.urls import git_variables
from patchwatt.kernel.isolated_git import Git
from patchwatt.kernel.origin import Clone, locate
from patchwatt.kernel.repository import Repository

log = logging.getLogger(__name__)

LARGEST_PATCH_MB = 100
STANDARD_INPUT = Path("-")

_NAME_OF_A_PATCH = re.compile(r"(v\d+-)?0*[1-9]\d*[-_.]|.*\.(patch|diff|mbx|mbox|eml)\b", re.IGNORECASE)
_BACKUP = re.compile(r".*(~|\.orig|\.rej|\.bak)")
_UNPACKERS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda packed: gzip.GzipFile(fileobj=packed),
    b"\xfd7zXZ": lzma.LZMAFile,
    b"BZh": bz2.BZ2File,
}
_MAIL = re.compile(rb"(From \S+ .*\n)?([\w-]+:.*\n([ \t].*\n)*)*?Subject:")
_DIFF = re.compile(rb"^(diff --git |--- .*\n\+\+\+ )", re.MULTILINE)
_FOOTER = re.compile(rb"\n-- \n(?![-+ @]|diff ).*", re.DOTALL)
_MIME_HEADER = re.compile(rb"\nContent-.*(\n[ \t].*)*", re.IGNORECASE)
_BASE_COMMIT = re.compile(rb"^base-commit: *([0-9a-f]{12,64})\s*$", re.MULTILINE)
# The tip tree's robot answers with the patch as it was merged.
_REPLY = re.compile(r"\[tip:|(\[[^\]]*\]\s*)*(re|aw|sv|回复)\s*[:\N{FULLWIDTH COLON}]", re.IGNORECASE)
_PLACE = re.compile(r"(?<![\w.])(\d{1,5})/(\d{1,5})\b(?!\.)")  # not the branches of [PATCH 6.0/6.1]
_VERSION = re.compile(r"(?:\b|(?<=patch))v(\d{1,3})\b(?!\.)", re.IGNORECASE)
_GIT_DIFF_WITHOUT_PREFIX = re.compile(rb"^diff --git (.+) \1$", re.MULTILINE)
_TOP_FOLDER = re.compile(rb"^--- .*\n\+\+\+ ([^/\s]+)/", re.MULTILINE)

_SOURCES = ("*.c", "*.h", "*.S")
_FILES_NAMED = 3


@dataclass(frozen=True)
class Patch:
    file: Path
    diff: bytes
    subject: str | None = None
    tags: str = ""
    """What stands in brackets before a mail's subject."""
    is_reply: bool = False
    date: str = ""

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
    for file, may_be_a_note in chain.from_iterable(map(_patch_files, places)):
        content = _read(file)
        found = list(_mails(git, file, content)) if _MAIL.match(content) else [Patch(file, content)]
        if not any(each.subject or _DIFF.search(each.diff) for each in found):
            if not may_be_a_note:
                raise _no_diff([file])
            log.warning("Warning: left out %s, which holds no diff.", file)
        is_in_maildir = file not in places and file.parent.name in ("cur", "new")
        mailboxes.setdefault(file.parent.parent if is_in_maildir else file, []).extend(filter(_is_a_change, found))
        bases += _BASE_COMMIT.findall(content)
        has_prerequisites |= b"\nprerequisite-patch-id:" in content
    if not (patches := [each for mailbox, mails in mailboxes.items() for each in _one_series(mailbox, mails)]):
        raise _no_diff(places)
    _refuse_two_versions(patches)
    return Series(_in_order(patches), bases[0].decode() if bases else None, has_prerequisites)


def _patch_files(place: Path) -> Iterator[tuple[Path, bool]]:
    """In the order in which they apply, each with whether it may be a mere note that lies in the folder."""
    if place == STANDARD_INPUT or not place.is_dir():
        yield place, False
    elif (place / "series").is_file():  # quilt's list, as distributions and `b4 am -Q` write it
        lines = _read(place / "series").decode(errors="replace").splitlines()
        yield from ((place / words[0], False) for line in lines if (words := line.partition("#")[0].split()))
    elif (place / "cur").is_dir():
        yield from ((mail, False) for mail in sorted([*place.glob("cur/[!.]*"), *place.glob("new/[!.]*")]))
    else:
        for file in sorted(place.glob("[!.]*")):
            if _BACKUP.fullmatch(file.name) or file.is_dir():
                log.warning("Warning: left out %s, which is a %s.", file, "folder" if file.is_dir() else "backup")
            else:
                yield file, not _NAME_OF_A_PATCH.match(file.name)


def _with_unix_line_ends(content: bytes) -> bytes:
    # Where only some lines end in CRLF, those are the patched file's own.
    if content.count(b"\r\n") == content.count(b"\n"):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _read(file: Path) -> bytes:
    limit = LARGEST_PATCH_MB * 2**20
    try:
        if file == STANDARD_INPUT:
            content = sys.stdin.buffer.read(limit + 1)
        else:
            with file.open("rb") as stream:
                content = stream.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the patch {file}: {error.strerror}.") from error
    try:
        for magic, unpacker in _UNPACKERS.items():
            if content.startswith(magic) and len(content) <= limit:
                content = unpacker(io.BytesIO(content)).read(limit + 1)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UsageError(f"{file} is cut short or damaged. Download it again.") from error
    if len(content) > limit:
        raise UsageError(f"{file} is over {LARGEST_PATCH_MB} MB. Commit the change and name the commit instead.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    return _with_unix_line_ends(content.removeprefix(codecs.BOM_UTF8)).lstrip(b"\n")


def _is_a_change(patch: Patch) -> bool:
    """A cover letter is none, even if it shows a diff to the last version."""
    if patch.place and patch.place[0] == 0:
        return False
    if _DIFF.search(patch.diff):
        return True
    if not patch.is_reply and (patch.place or "patch" in patch.tags.lower()):
        raise UsageError(
            f'git finds no diff in "{patch.tags}{patch.subject}" in {patch.file}. Save it again, or leave it out.'
        )
    return False


def _no_diff(places: Sequence[Path]) -> UsageError:
    named = ", ".join(map(str, places))
    return UsageError(f"{named} holds no diff. Make it with `git diff`, `git format-patch` or `diff -u`.")


def _mails(git: Git, file: Path, content: bytes) -> Iterator[Patch]:
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        git("mailsplit", "-b", "--keep-cr", "-d8", f"-o{scratch}", stdin=content)
        for mail in [each.read_bytes() for each in sorted(Path(scratch).iterdir())]:
            heading = str(BytesHeaderParser(policy=policy.default).parsebytes(mail)["Subject"] or "").strip()
            headers, diff = _mailinfo(git, file, mail, Path(scratch))
            if not _DIFF.search(diff) and _DIFF.search(mail):
                # An archive or a mail program has decoded the body, and left the headers that described it.
                head, _, body = mail.partition(b"\n\n")
                headers, diff = _mailinfo(git, file, _MIME_HEADER.sub(b"", head) + b"\n\n" + body, Path(scratch))
            tags = "".join(re.findall(r"^(?:\[[^\]]*\]\s*)+", heading))
            yield Patch(file, diff, headers.get("Subject"), tags, bool(_REPLY.match(heading)), headers.get("Date", ""))


def _mailinfo(git: Git, file: Path, mail: bytes, scratch: Path) -> tuple[dict[str, str], bytes]:
    reply = git.attempt("mailinfo", "--quoted-cr=nowarn", scratch / "message", scratch / "diff", stdin=mail)
    if reply.status:
        raise UsageError(f"Cannot read a mail in {file}: {reply.complaint}")
    headers = dict(re.findall(r"^(\w+): (.*)", reply.text, re.MULTILINE))
    return headers, _with_unix_line_ends((scratch / "diff").read_bytes())


def _one_series(mailbox: Path, mails: list[Patch]) -> list[Patch]:
    """Without a reviewer's suggestions, unless there is nothing else, and without the copy that a second list sent."""
    own = [each for each in mails if not each.is_reply] or mails
    for reply in (each for each in mails if each not in own):
        log.warning('Warning: left out the diff in a reply to "%s" in %s.', reply.subject, reply.file)
    own = list({(each.tags, each.subject, each.date, _FOOTER.sub(b"", each.diff)): each for each in own}.values())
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


def apply_patches(repository: Repository, commit: str, patches: Sequence[Patch]) -> str:
    """One commit on `commit` with all of them."""
    with tempfile.TemporaryDirectory(prefix="patchwatt-") as scratch:
        git = Git.bare(repository.git_dir, GIT_INDEX_FILE=Path(scratch, "index"))
        git("read-tree", "--end-of-options", commit)
        top_level = set(git.expect("ls-tree", "--name-only", commit).output.split())
        for patch in patches:
            _apply(git, patch, commit, _strips_for(patch, top_level))
        tree = git("write-tree")
    return repository.commit_tree(tree, commit, subject_of_several(patches[0].subject or "Patch", len(patches) - 1))


def subject_of_several(subject: str, others: int) -> str:
    return f"{subject} (and {others} more)" if others else subject


def _strips_for(patch: Patch, top_level: set[bytes]) -> tuple[str, ...]:
    """A diff that only adds files applies either way, so the likelier comes first."""
    if _GIT_DIFF_WITHOUT_PREFIX.search(patch.diff):
        return ("-p0",)
    named = set(_TOP_FOLDER.findall(patch.diff))
    return ("-p0", "-p1") if named and named <= top_level else ("-p1", "-p0")


def _apply(git: Git, patch: Patch, commit: str, strips: Sequence[str]) -> None:
    complaints = []
    for strip in strips:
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


def commit_work_tree(repository: Repository) -> str:
    """What `git commit --all` would record. Without edits, that is HEAD."""
    clone = locate(repository.source)
    if not isinstance(clone, Clone) or Path(clone.source) == clone.git_dir:
        raise UsageError(f"{repository.name} has no work tree. Name the change with --post REF or --patch FILE.")
    head, git = repository.resolve("HEAD"), _reader(repository, clone)
    if conflict := git("ls-files", "--unmerged").partition("\n")[0].partition("\t")[2]:
        raise UsageError(f"{clone.source} is in the middle of a merge. Resolve {conflict} first.")
    if untracked := git("ls-files", "--others", "--exclude-standard", "--", *_SOURCES).splitlines():
        named = ", ".join(untracked[:_FILES_NAMED]) + ", ..." * (len(untracked) > _FILES_NAMED)
        log.warning("Warning: left out, since git does not track them: %s. `git add` takes them in.", named)
    diff = git.expect("diff-index", "--patch", "--binary", "--ignore-submodules", head, "--").output
    if not diff:
        return head
    return apply_patches(repository, head, [Patch(Path(clone.source), diff, "Uncommitted changes")])


def _reader(repository: Repository, clone: Clone) -> Git:
    """With the clone's index and objects, but the mirror's configuration: the clone's may name programs to run."""
    places: dict[str, str | Path] = {
        "GIT_DIR": clone.git_dir,
        "GIT_COMMON_DIR": repository.git_dir,
        "GIT_OBJECT_DIRECTORY": clone.common_dir / "objects",
        "GIT_WORK_TREE": clone.source,
    }
    if _is_set(clone, "core.autocrlf", "true"):
        raise UsageError(f"{clone.source} has core.autocrlf on, so its files are not Linux's. Commit, and give --post.")
    # On a file system without modes or links, every script would seem edited.
    off = [(key, "false") for key in ("core.fileMode", "core.symlinks") if _is_set(clone, key, "false")]
    places |= git_variables(clone.source, off) | {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "0"}
    return Git(Path(clone.source), places)


def _is_set(clone: Clone, key: str, value: str) -> bool:
    return clone.git.attempt("config", "--type=bool", key).text == value
