"""The source files that a build used."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

from patchwatt.artifacts import Artifacts
from patchwatt.kernel.built import Kernel


def used_files_of(artifacts: Artifacts, kernel: Kernel) -> Mapping[str, Sequence[str]]:
    """For each source path, the objects made from it. Empty for a ready image."""
    return _load(artifacts, kernel.used_files) if kernel.used_files else {}


@lru_cache(maxsize=2)
def _load(artifacts: Artifacts, digest: str) -> Mapping[str, Sequence[str]]:
    return dict(json.loads(artifacts.path(digest).read_bytes()))
