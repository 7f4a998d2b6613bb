"""OpenSSH's list of host keys, which is only ever read. paramiko's reader fails on markers and ignores wildcards."""

import base64
import hmac
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patchwatt.errors import UsageError
from patchwatt.text import decode

MAX_FILE_BYTES = 64 << 20


@dataclass(frozen=True)
class KnownKeys:
    trusted: dict[str, str]
    """The type of each key, by its base64."""
    revoked: set[str]


def known_keys(file: Path, name: str) -> KnownKeys:
    """`name` is HOST, or [HOST]:PORT off port 22."""
    known = KnownKeys({}, set())
    for line in _text_of(file).splitlines():
        match line.split():
            case ["@revoked", names, _, key, *_] if _is_among(name, names):
                known.revoked.add(key)
            case [names, kind, key, *_] if names[0] not in "#@" and _is_among(name, names):
                known.trusted[key] = kind
    return known


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB, so it is not a list of host keys.")
    return decode(data, file)


def _is_among(name: str, names: str) -> bool:
    if names.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, names[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
    matching = [pattern for pattern in names.lower().split(",") if _matches(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _matches(name: str, pattern: str) -> bool:
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None
