"""The logs of services, and the few lines in them that explain a failure."""

import re
from pathlib import Path
from typing import BinaryIO

from patchwatt.errors import InfraError

_TELLING = re.compile(r"(?i)\b(fatal|panic|critical|failed|could not)\b|(error|exception)\b")
_LINES = 8


def open_new_log(path: Path) -> BinaryIO:
    """The log of the last run is kept as NAME.previous.log."""
    if path.exists():
        path.replace(path.with_suffix(".previous.log"))
    return path.open("ab")


def failure(what: str, log: Path) -> InfraError:
    lines = [line[:300] for line in log.read_text(errors="replace").splitlines()[-200:] if line.strip()]
    telling = [line for line in lines if _TELLING.search(line)] or lines
    return InfraError("\n".join([f"{what}:", *(f"  {line}" for line in telling[-_LINES:]), f"The full log is {log}"]))
