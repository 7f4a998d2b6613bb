"""Shipped settings, each with the published study that they repeat."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patchwatt.base.errors import UsageError
from patchwatt.base.text import keyword

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Profile:
    name: str
    settings: dict[str, Any]
    repository: str
    """For a user who names none."""
    versions: str | None = None
    sweep_ref: str | None = None
    sweep_runs: int | None = None
    cases: dict[str, list[str]] = field(default_factory=dict)
    """The benchmarks of each CVE."""


def load_profile(spelled: str) -> Profile:
    files = {file.stem: file for file in sorted(_FOLDER.glob("*.toml"))}
    if (name := "-".join(keyword(spelled).replace("_", " ").split())) not in files:
        raise UsageError(f"There is no profile {spelled!r}. Choose from: {', '.join(files)}.")
    tables = tomllib.loads(files[name].read_text())
    return Profile(name, tables["settings"], **tables["study"])
