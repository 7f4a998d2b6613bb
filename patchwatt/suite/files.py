"""The files that a declaration names, on this machine."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from patchwatt.suite.keys import MistakeError, close_to

MAX_FILES = 20_000
MAX_BYTES = 2 << 30


def files_named(names: Sequence[str], beside: Path) -> tuple[tuple[str, Path], ...]:
    """Each with its name in the work folder, which a file or a whole folder enters under its last name."""
    found: dict[str, Path] = {}
    size = 0
    for top in (_existing("files", name, beside) for name in names):
        for path in _files_under(top):
            if found.setdefault(name := str(path.relative_to(top.parent)), path) != path:
                raise MistakeError("files", f"two files would be called {name} in the work folder. Rename one.")
            _require_usable("files", path)
            size += path.stat().st_size
            if len(found) > MAX_FILES or size > MAX_BYTES:
                raise MistakeError("files", f"they exceed {MAX_FILES:,} files or 2 GiB. Make large data in `setup`.")
    return tuple(sorted(found.items()))


def programs_named(names: Sequence[str], beside: Path) -> tuple[Path, ...]:
    sources = tuple(_existing("programs", name, beside) for name in names)
    for source in sources:
        if source.suffix != ".c":
            raise MistakeError("programs", f"{source} is not a C source file. List a ready program under `files`.")
        _require_usable("programs", source)
    return sources


def _existing(key: str, name: str, beside: Path) -> Path:
    path = Path(os.path.normpath(beside / os.path.expanduser(name)))  # noqa: PTH111 - Path's raises on an unknown user
    if not os.path.exists(path):  # noqa: PTH110 - Path's raises on a name that is too long
        hint = close_to(path.name, (each.name for each in path.parent.glob("*"))) if len(name) < 255 else ""
        raise MistakeError(key, f"there is no {path}.{hint or ' A relative path starts at the folder of this file.'}")
    return path


def _files_under(top: Path) -> Iterator[Path]:
    if not top.is_dir():
        yield top
    for folder, _, names in os.walk(top):
        yield from (Path(folder, name) for name in names)


def _require_usable(key: str, path: Path) -> None:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise MistakeError(key, f"{path} is not a file that you can read. Remove it, or change its permissions.")
    with path.open("rb") as file:
        first_line = file.readline(256)
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
        raise MistakeError(key, f"the script {path} has Windows line ends, and would not start. Save it with LF.")
