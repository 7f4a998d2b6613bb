"""Known reasons why an old tree fails with today's tools, and their remedies from `workers/builder/cures.toml`."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from patchwatt.bundle import BUNDLE
from patchwatt.kernel.repository import Repository
from patchwatt.kernel.toolchains import series_order


@dataclass(frozen=True)
class Edit:
    path: str
    find: str
    """A regular expression. `^` and `$` match at each line."""
    replace: str

    def applied_to(self, text: str) -> str:
        return re.sub(self.find, self.replace, text, flags=re.MULTILINE)

    def matches_in(self, content: bytes | None) -> list[str]:
        return [match[0] for match in re.finditer(self.find, (content or b"").decode("latin-1"), re.MULTILINE)]


@dataclass(frozen=True)
class Cure:
    name: str
    symptom: str
    reason: str
    series: tuple[str, str]
    """The first and the last series that may need it. The files decide, since stable branches get cures too."""
    path: str
    has: str = ""
    lacks: str | None = None
    """The tree needs the cure if the file at `path` matches `has` and does not match `lacks`."""
    flags: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    changes_kernel: bool = True
    """False if the cure only touches the tools that run during the build."""

    @property
    def remedy(self) -> object:
        return [self.flags, [(edit.path, edit.find, edit.replace) for edit in self.edits]]

    def is_needed_by(self, content: bytes | None) -> bool:
        if content is None:
            return False
        text = content.decode("latin-1")
        is_cured = self.lacks is not None and re.search(self.lacks, text, re.MULTILINE)
        return bool(re.search(self.has, text, re.MULTILINE)) and not is_cured

    def overlaps(self, repository: Repository, pre: str, post: str) -> bool:
        """Whether the change brings this cure, takes it away, or alters what the cure overwrites."""
        if not self.changes_kernel:
            return False
        needs = {self.is_needed_by(repository.read(commit, self.path)) for commit in (pre, post)}
        return len(needs) > 1 or any(
            edit.matches_in(repository.read(pre, edit.path)) != edit.matches_in(repository.read(post, edit.path))
            for edit in self.edits
        )


@cache
def known_cures() -> tuple[Cure, ...]:
    table = tomllib.loads((BUNDLE / "workers/builder/cures.toml").read_text())
    cures = TypeAdapter(list[Cure]).validate_python([{"name": name, **cure} for name, cure in table.items()])
    return tuple(sorted(cures, key=lambda cure: cure.name))


def cures_for(repository: Repository, commit: str, series: str) -> tuple[Cure, ...]:
    return tuple(
        cure
        for cure in known_cures()
        if series_order(cure.series[0]) <= series_order(series) <= series_order(cure.series[1])
        and cure.is_needed_by(repository.read(commit, cure.path))
    )
