"""The packages that one package needs in order to run. Recommendations and conflicts are ignored."""

import operator
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from debian.deb822 import PkgRelation
from debian.debian_support import Version

from patchwatt.debian.index import Entry, Index, Package

if TYPE_CHECKING:
    Relation = PkgRelation.ParsedRelation

# What maintainer scripts and service managers use. Neither runs here. Asking for one by name still gives it.
_FOR_INSTALLING = {
    *("dpkg", "debconf", "debconf-2.0", "cdebconf", "ucf", "adduser", "passwd", "install-info", "usrmerge"),
    *("init-system-helpers", "lsb-base", "sysvinit-utils", "runit-helper"),
    *("systemd", "systemd-sysusers", "systemd-tmpfiles"),
}
_UNUSED = {
    ("apache2-bin", "perl"),  # 50 MB, for scripts that switch modules on and off.
    ("libegl1", "libegl-mesa0"),  # Graphics drivers, up to 200 MB, for stress-ng's gpu stressor.
    ("libgbm1", "mesa-libgallium"),
}
_COMPARISONS = {"<<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">>": operator.gt}
_PRIORITIES = {"required": 0, "important": 1, "standard": 2}

Chosen = dict[str, Entry]


class UnresolvedError(Exception):
    """Completes "The release ..."."""


class Resolver:
    def __init__(self, index: Index) -> None:
        self._named, self._providing = cache(index.named), cache(index.providing)

    def closure(self, name: str) -> list[Package]:
        """The package, or one that provides it, first. The answer does not depend on what else is installed."""
        if not self._named(name) and not self._providing(name):
            raise UnresolvedError(f"has no package {name}")
        chosen = self._with_one_of(PkgRelation.parse_relations(name)[0], {}, name)
        return [entry.package for entry in chosen.values()]

    def _with_one_of(self, alternatives: "list[Relation]", chosen: Chosen, asker: str) -> Chosen:
        candidates = [entry for relation in alternatives for entry in self._satisfying(relation)]
        if any(chosen.get(entry.name) == entry for entry in candidates):
            return chosen
        failures = []
        for entry in candidates:
            if entry.name not in chosen:
                try:
                    return self._with(entry, chosen)
                except UnresolvedError as failure:
                    failures.append(failure)
        wanted = PkgRelation.str([alternatives])
        raise failures[0] if failures else UnresolvedError(f"has no package {wanted}, which {asker} needs")

    def _with(self, entry: Entry, chosen: Chosen) -> Chosen:
        chosen = chosen | {entry.name: entry}
        # Those without a choice go first, since they may settle one.
        for alternatives in sorted(_relations(entry, "Pre-Depends", "Depends"), key=len):
            names = [relation["name"] for relation in alternatives]
            if not any(name in _FOR_INSTALLING or (entry.name, name) in _UNUSED for name in names):
                chosen = self._with_one_of(alternatives, chosen, entry.name)
        return chosen

    def _satisfying(self, relation: "Relation") -> Iterator[Entry]:
        yield from (entry for entry in self._named(relation["name"]) if _allows(relation, entry.version))
        for entry in sorted(self._providing(relation["name"]), key=_preference):
            offers = (offer for offer, *_ in _relations(entry, "Provides") if offer["name"] == relation["name"])
            if any(_allows(relation, offer["version"][1] if offer["version"] else None) for offer in offers):
                yield entry


def _relations(entry: Entry, *fields: str) -> "list[list[Relation]]":
    stated = ", ".join(entry.fields[field] for field in fields if entry.fields.get(field))
    return PkgRelation.parse_relations(stated) if stated else []


def _allows(relation: "Relation", version: str | None) -> bool:
    if relation["version"] is None:
        return True
    comparison, bound = relation["version"]
    return version is not None and bool(_COMPARISONS[comparison](Version(version), Version(bound)))


def _preference(entry: Entry) -> tuple[int, int, str]:
    return _PRIORITIES.get(entry.fields.get("Priority", ""), len(_PRIORITIES)), entry.size, entry.name
