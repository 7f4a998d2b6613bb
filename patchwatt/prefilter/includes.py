"""Which files may include which, whatever the config."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from patchwatt.kernel.repository import Repository

_MAY_INCLUDE = re.compile(r".*(\.[chS]|(Makefile|Kbuild)[^/]*)")
_CANDIDATE_LINES = r"^\s*#\s*include|\.\./\S*\.o\b"
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<][^">\n]+)', re.MULTILINE)
_BORROWED_OBJECT = re.compile(r"(\.\./\S*)\.o\b")

_Index = dict[str, list[tuple[str, str]]]
"""For a file's last name, who includes one of that name, and as what: `<linux/fs.h` or `"../fs.h`."""


class Includers:
    """Searching a whole tree takes seconds, so that is done for the base, and only what differs is read again."""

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
