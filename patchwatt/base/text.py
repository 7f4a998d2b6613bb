"""Text and JSON from files as people save them, and text that PostgreSQL can store."""

import codecs
import io
import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from patchwatt.base.errors import UsageError

MAX_TITLE = 500
"""Characters of a CVE's title or a commit's subject, which every list and page repeats."""
PADDING = "\0\x1a"
"""What DOS and fixed-size blocks leave at the end of a file."""

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
# Comments and a code fence, around a document that was copied from somewhere.
_LEAD = re.compile(r"(?:\s*+(?://|#|```)[^\n]*+)*+\s*+")
_JSON_START = re.compile(_LEAD.pattern + r'(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{\]]|$))')


def _as_windows_1252(error: Any) -> tuple[str, int]:
    """For the bytes that are not Unicode. Detectors such as chardet garble a whole file for one of them."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


def decode(data: bytes, name: object) -> str:
    """The text of the file called `name`, without its byte order mark. Line ends stay as they are."""
    text = data.decode(json.detect_encoding(data), "windows-1252").rstrip(PADDING)
    if text.count("\0", 0, 1024) > len(text[:1024]) / 8:
        raise UsageError(f"{name} is not a text file. Save it as UTF-8 text.")
    return text.lstrip("\ufeff")


def decode_lines(file: io.BufferedReader, name: object) -> io.TextIOWrapper:
    """The same for a file of any size. Every line ends in a newline alone."""
    decode(file.peek(), name)  # refuses what is not text
    return io.TextIOWrapper(file, json.detect_encoding(file.peek()), "windows-1252")


def looks_like_json(data: bytes) -> bool:
    with suppress(UsageError):  # a workbook, or no text at all
        return bool(_JSON_START.match(decode(data[:4096], "")))
    return False


def json_documents(data: bytes, name: str, report: Callable[[str], None] | None, **options: Any) -> list[Any]:
    """One document, or several in a row, as in JSON Lines or saved pages. With `report`, bad lines are left out."""
    text = decode(data, name).strip().removesuffix("```").rstrip()
    decoder, documents = json.JSONDecoder(strict=False, **options), []
    at, is_one_a_line, line_end = lead.end() if (lead := _LEAD.match(text)) else 0, False, -1
    while True:
        if line_end < at:  # Searching anew for each document of one long line would take quadratic time.
            line_end = found if (found := text.find("\n", at)) >= 0 else len(text)
        try:
            document, at = decoder.raw_decode(text, at)
            is_one_a_line = at <= line_end
            documents.append(document)
        except (ValueError, RecursionError) as error:
            if not report or not is_one_a_line or line_end == len(text):
                raise UsageError(
                    f"{name} is cut short or is not valid JSON ({error}). Mend it there, or get a whole copy."
                ) from None
            report(f"{name}: the line that starts with {text[at : at + 80].splitlines()[0]!r} is not valid JSON.")
            at = line_end
        while text[at : at + 1].isspace():
            at += 1
        if at == len(text):
            return documents


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which JSON can spell but PostgreSQL refuses."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def trimmed(text: str) -> str:
    """Without the spaces and invisible characters that copying from a web page brings along."""
    return (text if text.isascii() else _INVISIBLE.sub("", text).replace("\u00a0", " ")).strip()


def keyword(text: str) -> str:
    """A name, version or id as it is compared: plain lower-case letters, with no padding or closing full stop."""
    return unicodedata.normalize("NFKC", trimmed(text)).lower().strip("\0").removesuffix(".")
