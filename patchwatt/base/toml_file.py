"""A TOML file that a person wrote."""

import re
import tomllib
from pathlib import Path
from typing import Any

from patchwatt.base.errors import UsageError
from patchwatt.base.text import decode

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
