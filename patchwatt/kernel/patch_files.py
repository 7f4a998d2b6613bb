"""The bytes of patches as people save them: a file, a compressed one, a folder, a maildir or standard input."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from patchwatt.errors import UsageError

LARGEST_PATCH_MB = 100
STANDARD_INPUT = Path("-")

_ENDINGS = (".patch", ".diff", ".mbx", ".mbox", ".eml")
_GZIP = b"\x1f\x8b"


def read_patch_files(places: Sequence[Path]) -> Iterator[tuple[Path, bytes]]:
    """Each file with its content, in the order in which they apply."""
    for place in places:
        for file in _files_in(place) if place != STANDARD_INPUT and place.is_dir() else [place]:
            yield file, with_unix_line_ends(_read(file)).lstrip(b"\n")


def with_unix_line_ends(content: bytes) -> bytes:
    # Where only some lines end in CRLF, those are the patched file's own.
    if content.count(b"\r\n") == content.count(b"\n"):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"


def _files_in(folder: Path) -> list[Path]:
    if (folder / "series").is_file():  # quilt's list, as distributions and `b4 am -Q` write it
        lines = _read(folder / "series").decode(errors="replace").splitlines()
        files = [folder / words[0] for line in lines if (words := line.partition("#")[0].split())]
    elif (folder / "cur").is_dir():
        files = sorted([*folder.glob("cur/[!.]*"), *folder.glob("new/[!.]*")])
    else:
        files = sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in _ENDINGS)
    if not files:
        raise UsageError(f"{folder} holds no patches: no file's name ends in {', '.join(_ENDINGS)}.")
    return files


def _read(file: Path) -> bytes:
    limit = LARGEST_PATCH_MB * 2**20
    try:
        if file == STANDARD_INPUT:
            content = sys.stdin.buffer.read(limit + 1)
        else:
            with file.open("rb") as stream:
                content = stream.read(limit + 1)
        if content.startswith(_GZIP) and len(content) <= limit:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limit + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{file} is cut short or damaged. Download it again.") from error
    except OSError as error:
        raise UsageError(f"Cannot read the patch {file}: {error.strerror}.") from error
    if len(content) > limit:
        raise UsageError(f"{file} is over {LARGEST_PATCH_MB} MB. Commit the change and name the commit instead.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)
