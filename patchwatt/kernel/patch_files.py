"""The bytes of patches as people save them: a file, a compressed one, a folder, a maildir or standard input."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from patchwatt.errors import UsageError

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


class PatchFile(NamedTuple):
    path: Path
    content: bytes
    may_be_a_note: bool = False
    """It only lies in the folder, and its name does not make it a member of the series."""


def read_patch_files(places: Sequence[Path]) -> Iterator[PatchFile]:
    """In the order in which they apply."""
    for place in places:
        if place == STANDARD_INPUT or not place.is_dir():
            yield PatchFile(place, _read(place))
        elif (place / "series").is_file():  # quilt's list, as distributions and `b4 am -Q` write it
            lines = _read(place / "series").decode(errors="replace").splitlines()
            names = [words[0] for line in lines if (words := line.partition("#")[0].split())]
            yield from (PatchFile(place / name, _read(place / name)) for name in names)
        elif (place / "cur").is_dir():
            mails = sorted([*place.glob("cur/[!.]*"), *place.glob("new/[!.]*")])
            yield from (PatchFile(mail, _read(mail)) for mail in mails)
        else:
            yield from _files_in(place)


def with_unix_line_ends(content: bytes) -> bytes:
    # Where only some lines end in CRLF, those are the patched file's own.
    if content.count(b"\r\n") == content.count(b"\n"):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _files_in(folder: Path) -> Iterator[PatchFile]:
    for file in sorted(folder.glob("[!.]*")):
        if _BACKUP.fullmatch(file.name) or file.is_dir():
            log.warning("Warning: left out %s, which is a %s.", file, "folder" if file.is_dir() else "backup")
        else:
            yield PatchFile(file, _read(file), may_be_a_note=not _NAME_OF_A_PATCH.match(file.name))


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
    return with_unix_line_ends(content.removeprefix(codecs.BOM_UTF8)).lstrip(b"\n")
