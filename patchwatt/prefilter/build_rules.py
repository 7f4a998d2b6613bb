"""What the source alone says about a build: the options that a file needs, and the files that may include it."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from patchwatt.kernel.repository import Repository

OTHER_ARCHITECTURE = re.compile(r"arch/(?!x86/)([^/]+)/")
_OPTION = re.compile(r"CONFIG_\w+")
_ASSIGNMENT = re.compile(r"\s*([\w-]+?)(?:-(y|m|objs|\$[({].*?[)}]))?\s*[:+?]?=(.*)")
_IF_SET = re.compile(r"ifdef\s|ifeq\s*\(.*,\s*[ym]\s*\)|ifeq\s*\([ym],|ifneq\s*\(.*,\s*\)")
_MAY_INCLUDE = re.compile(r".*(\.[chS]|(Makefile|Kbuild)[^/]*)")
_CANDIDATE_LINES = r"^\s*#\s*include|\.\./\S*\.o\b"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<][^">\n]+)', re.MULTILINE)
_BORROWED_OBJECT = re.compile(r"(\.\./\S*)\.o\b")

_Index = dict[str, list[tuple[str, str]]]
"""For a file's last name, who includes one of that name, and as what: `<linux/fs.h` or `"../fs.h`."""


class _Rule(NamedTuple):
    owner: str
    """`obj`, or the object that the members are linked into."""
    options: tuple[str, ...]
    members: str


def missing_options(repository: Repository, commit: str, path: str, options: Mapping[str, str]) -> list[str]:
    """The fewest to turn on, outermost first. For a header, those of its folder. Empty if the file may be built."""

    def missing(target: PurePosixPath, ending: str, seen: tuple[str, ...] = ()) -> list[str]:
        # make enters no folder without a Makefile, so its files are built by the rules that name anything in it.
        is_bare = ending == "/" and not _rules(repository, commit, target)
        ways = [
            missing(folder / rule.owner, ".o", (*seen, rule.owner))
            + [name for name in rule.options if options.get(name.removeprefix("CONFIG_"), "n") == "n"]
            for folder, member in ((each, f"{target.relative_to(each)}{ending}") for each in target.parents)
            for rule in _rules(repository, commit, folder)
            if member in rule.members and rule.owner not in seen
            if re.search(rf"\b{re.escape(member)}" if is_bare else rf"(?<!\S){re.escape(member)}(?!\S)", rule.members)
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
            yield _Rule(rule[1], options, rule[3])


def _required_by(test: str) -> list[str]:
    """Of several options, any one may be enough, and make's functions can turn a test round."""
    names = _OPTION.findall(test)
    return names if len(names) == 1 and not re.search(r"\$\((if|filter|or)\b", test) else []


class Includers:
    """Whatever the config. Searching a tree takes seconds, so only what differs from the base is read again."""

    def __init__(self, repository: Repository, base: str, commit: str, differing: Iterable[str]) -> None:
        self._repository, self._commit = repository, commit
        texts = ((path, repository.read(commit, path) or b"") for path in filter(_MAY_INCLUDE.fullmatch, differing))
        self._indexes = _index_of_tree(repository, base), _index((path, text.decode("latin-1")) for path, text in texts)

    def of(self, path: str) -> Iterator[str]:
        """Rather too many than too few. A Makefile that compiles another folder's file is one of them."""
        for index in self._indexes:
            for includer, spelled in index.get(posixpath.basename(path), ()):
                if self._may_mean(includer, spelled, path) and self._exists(includer):
                    yield includer

    def _may_mean(self, includer: str, spelled: str, path: str) -> bool:
        neighbour = posixpath.normpath(posixpath.join(posixpath.dirname(includer), spelled[1:]))
        if spelled[0] == '"' and self._exists(neighbour):
            return neighbour == path
        if spelled[1:].startswith("asm/") and OTHER_ARCHITECTURE.match(path):
            return False
        return f"/{path}".endswith(posixpath.normpath(f"/{spelled[1:]}"))

    def _exists(self, path: str) -> bool:
        return self._repository.read(self._commit, path) is not None


@lru_cache(maxsize=1)
def _index_of_tree(repository: Repository, commit: str) -> _Index:
    found = repository.git.expect("grep", "-I", "-z", "-E", _CANDIDATE_LINES, commit, statuses=(0, 1)).text
    lines = (line.removeprefix(f"{commit}:").partition("\0") for line in found.split("\n"))
    return _index((sys.intern(path), line) for path, _, line in lines if _MAY_INCLUDE.fullmatch(path))


def _index(texts: Iterable[tuple[str, str]]) -> _Index:
    index: _Index = defaultdict(list)
    for path, text in texts:
        for spelled in (*_INCLUDE.findall(text), *(f'"{stem}.c' for stem in _BORROWED_OBJECT.findall(text))):
            index[posixpath.basename(spelled[1:])].append((path, sys.intern(spelled)))
    return index
