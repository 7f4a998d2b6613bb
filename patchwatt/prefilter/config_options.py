"""Which config options kbuild's Makefiles put between a build and a source file."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from patchwatt.kernel.repository import Repository

_OPTION = re.compile(r"CONFIG_\w+")
_ASSIGNMENT = re.compile(r"\s*([\w-]+?)(?:-(y|m|objs|\$[({].*?[)}]))?\s*[:+?]?=(.*)")
_IF_SET = re.compile(r"ifdef\s|ifeq\s*\(.*,\s*[ym]\s*\)|ifeq\s*\([ym],|ifneq\s*\(.*,\s*\)")


class _Rule(NamedTuple):
    owner: str
    """`obj`, or the object that the members are linked into."""
    options: tuple[str, ...]
    members: frozenset[str]


def missing_options(repository: Repository, commit: str, path: str, options: Mapping[str, str]) -> list[str]:
    """The fewest to turn on, outermost first. For a header, those of its folder. Empty if the file may be built."""

    def missing(target: PurePosixPath, ending: str, seen: tuple[str, ...] = ()) -> list[str]:
        ways = [
            missing(folder / rule.owner, ".o", (*seen, rule.owner))
            + [name for name in rule.options if options.get(name.removeprefix("CONFIG_"), "n") == "n"]
            for folder in target.parents
            for rule in _rules(repository, commit, folder)
            if f"{target.relative_to(folder)}{ending}" in rule.members and rule.owner not in seen
        ]
        if ways:
            return min(ways, key=len)
        return missing(target.parent, "/") if len(target.parts) > 1 else []

    source = PurePosixPath(path)
    found = missing(source.with_suffix(""), ".o") if source.suffix in (".c", ".S") else missing(source.parent, "/")
    return list(dict.fromkeys(found))


@lru_cache(maxsize=4096)
def _rules(repository: Repository, commit: str, folder: PurePosixPath) -> tuple[_Rule, ...]:
    texts = (repository.read(commit, str(folder / name)) or b"" for name in ("Kbuild", "Makefile"))
    return tuple(_parse(b"\n".join(texts).decode(errors="replace")))


def _parse(makefile: str) -> Iterator[_Rule]:
    conditions: list[list[str]] = []
    for line in re.sub(r"#.*", "", makefile).replace("\\\n", " ").splitlines():
        if re.match(r"\s*ifn?(eq|def)\b", line):
            conditions.append(_required_by(line) if _IF_SET.match(line.strip()) else [])
        elif conditions and re.match(r"\s*else\b", line):
            conditions[-1] = []
        elif conditions and re.match(r"\s*endif\b", line):
            conditions.pop()
        elif rule := _ASSIGNMENT.match(line):
            options = (*(option for condition in conditions for option in condition), *_required_by(rule[2] or ""))
            yield _Rule(rule[1], options, frozenset(rule[3].split()))


def _required_by(test: str) -> list[str]:
    """Of several options, any one may be enough, and make's functions can turn a test round."""
    names = _OPTION.findall(test)
    return names if len(names) == 1 and not re.search(r"\$\((if|filter|or)\b", test) else []
