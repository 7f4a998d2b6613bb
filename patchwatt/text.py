"""Text from files as people save them, and text that PostgreSQL can store."""

import codecs
import io
import re
import unicodedata
from typing import BinaryIO

from patchwatt.errors import UsageError

MAX_TITLE = 500
"""Characters of a CVE's title or a commit's subject, which every list and page repeats."""

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # begins with the mark of UTF-16, so it comes first
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def encoding_of(file: BinaryIO) -> str:
    """By byte order mark; else UTF-16 if every other byte is zero, UTF-8 if all of it is valid, or Windows-1252."""
    chunk = file.read(1 << 20)
    for mark, encoding in _MARKS:
        if chunk.startswith(mark):
            return encoding
    even, odd = chunk[0:200:2].count(0), chunk[1:200:2].count(0)
    if abs(even - odd) > len(chunk[:200]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while chunk:
            decoder.decode(chunk)
            chunk = file.read(1 << 20)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def decode(data: bytes, name: object) -> str:
    """The text of the file called `name`, without its byte order mark. Line ends stay as they are."""
    text = data.decode(encoding_of(io.BytesIO(data)), errors="replace").rstrip("\0\x1a")
    if text.count("\0", 0, 1024) > len(text[:1024]) / 8:
        raise UsageError(f"{name} is not a text file. Save it as UTF-8 text.")
    return text.lstrip("\ufeff")


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which JSON can spell but PostgreSQL refuses."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def trimmed(text: str) -> str:
    """Without the spaces and invisible characters that copying from a web page brings along."""
    return (text if text.isascii() else _INVISIBLE.sub("", text).replace("\u00a0", " ")).strip()


def keyword(text: str) -> str:
    """A name, version or id as it is compared: plain lower-case letters, with no padding or closing full stop."""
    return unicodedata.normalize("NFKC", trimmed(text)).lower().strip("\0").removesuffix(".")
