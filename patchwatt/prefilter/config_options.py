"""Which config options kbuild's Makefiles put between a build and a source file."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from patchwatt.kernel.repository import Repository

_OPTION = re.compile(r"CONFIG_\w+")
_ASSIGNMENT = re.compile(r"\s*([\w-]+?)-(y|m|objs|\$[({].*?[)}])\s*[:+]?=(.*)")
_IF_SET = re.compile(r"ifdef\s|ifeq\s*\(.*,\s*[ym]\s*\)|ifeq\s*\([ym],|ifneq\s*\(.*,\s*\)")


class _Rule(NamedTuple):
    owner: str
    """`obj`, or the object that the members are linked into."""
    options: tuple[str, ...]
    members: frozenset[str]


def options_for(repository: Repository, commit: str, path: str) -> list[str]:
    """Outermost first. For a header, those of its folder."""
    source = PurePosixPath(path)
    targets = [str(source.with_suffix(".o"))] if source.suffix == ".c" else []
    options: list[str] = []
    for folder in source.parents:
        rules = _rules(repository, commit, folder)
        for target in targets:
            member = target.removeprefix(f"{folder}/")
            options[:0] = _options_of(member, rules, seen=())
        targets.append(f"{folder}/")
    return list(dict.fromkeys(options))


def _options_of(member: str, rules: tuple[_Rule, ...], seen: tuple[str, ...]) -> tuple[str, ...]:
    for rule in rules:
        if member in rule.members and rule.owner not in seen:
            return (*_options_of(f"{rule.owner}.o", rules, (*seen, rule.owner)), *rule.options)
    return ()


@lru_cache(maxsize=4096)
def _rules(repository: Repository, commit: str, folder: PurePosixPath) -> tuple[_Rule, ...]:
    texts = (repository.read(commit, str(folder / name)) or b"" for name in ("Kbuild", "Makefile"))
    return tuple(_parse(b"\n".join(texts).decode(errors="replace")))


def _parse(makefile: str) -> Iterator[_Rule]:
    conditions: list[list[str]] = []
    for line in re.sub(r"#.*", "", makefile).replace("\\\n", " ").splitlines():
        if re.match(r"\s*ifn?(eq|def)\b", line):
            conditions.append(_OPTION.findall(line) if _IF_SET.match(line.strip()) else [])
        elif conditions and re.match(r"\s*else\b", line):
            conditions[-1] = []
        elif conditions and re.match(r"\s*endif\b", line):
            conditions.pop()
        elif rule := _ASSIGNMENT.match(line):
            options = (*(option for condition in conditions for option in condition), *_OPTION.findall(rule[2]))
            yield _Rule(rule[1], options, frozenset(rule[3].split()))
