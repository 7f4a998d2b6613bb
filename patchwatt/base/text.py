"""Text, JSON and TOML from files as people save them, and text that PostgreSQL can store."""

import codecs
import io
import json
import re
import tomllib
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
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


MAX_FILE_BYTES = 2**20
MAX_DEPTH = 32

# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


def read_toml(file: Path, kind: str, *, may_be_absent: bool = False) -> dict[str, Any]:
    """Floats stay text, or 6.10 would mean 6.1. `kind` completes "it is not a ... file"."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        if may_be_absent and isinstance(error, FileNotFoundError):
            return {}
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{file} is larger than 1 MiB, so it is not a {kind} file.")
    lines = _as_typed(decode(data, file))
    try:
        if any(map(_DEEP_KEY.search, lines)):
            raise RecursionError
        _require_shallow(table := tomllib.loads("\n".join(lines), parse_float=str))
    except RecursionError:
        raise UsageError(f"{file} is nested more than {MAX_DEPTH} deep, so it is not a {kind} file.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file}: {_key_at(error, lines)}{error}. {_advice(error)}") from None
    except ValueError:
        raise UsageError(f"{file} has a number of thousands of digits, so it is not a {kind} file.") from None
    return table


def _require_shallow(value: object, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _require_shallow(part, depth + 1)


def _as_typed(text: str) -> list[str]:
    """Without what editors and web pages add: other line ends, no-break spaces and the fence around a code block."""
    return ["" if line.startswith("```") else line for line in re.split(r"\r\n?|\n", text.replace("\u00a0", " "))]


def _key_at(error: tomllib.TOMLDecodeError, lines: list[str]) -> str:
    """A value may be anything, even a password, so only its key is quoted."""
    place = re.search(r"at line (\d+)", str(error))
    key = re.match(r"\s*([\w-]+)\s*[=:]", lines[int(place[1]) - 1] if place else lines[-1])
    return f"{key[1]}: " if key else ""


def _advice(error: tomllib.TOMLDecodeError) -> str:
    if "Unescaped" in str(error):
        return "Put text that holds a backslash in 'single quotes'."
    if "overwrite" in str(error):
        return "Set each key once."
    return 'Write each line as key = "value", with straight quotes.'
