"""A release's packages by name. Only the few entries that are asked for are parsed."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from debian.deb822 import Deb822
from debian.debian_support import Version

_NAME = re.compile(rb"^Package: *(\S+)", re.MULTILINE)
_PROVIDES = re.compile(rb"\nProvides:(.*)")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    path: str
    """On the mirror."""
    size: int
    sha256: str


@dataclass(frozen=True)
class Entry(Package):
    fields: Deb822 = field(compare=False)

    @property
    def package(self) -> Package:
        return Package(self.name, self.version, self.path, self.size, self.sha256)


class Index:
    def __init__(self, text: bytes) -> None:
        self._named: dict[str, list[bytes]] = defaultdict(list)
        self._providing: dict[str, list[bytes]] = defaultdict(list)
        for paragraph in text.split(b"\n\n"):
            if name := _NAME.search(paragraph):
                self._named[name[1].decode()].append(paragraph)
                if provides := _PROVIDES.search(paragraph):
                    for provided in re.findall(r"(?:^|,) *([^\s,(]+)", provides[1].decode()):
                        self._providing[provided].append(paragraph)

    @property
    def names(self) -> list[str]:
        return list(self._named)

    def named(self, name: str) -> list[Entry]:
        """The newest first."""
        return sorted(map(_entry, self._named.get(name, ())), key=lambda entry: Version(entry.version), reverse=True)

    def providing(self, name: str) -> list[Entry]:
        return list(map(_entry, self._providing.get(name, ())))


def _entry(paragraph: bytes) -> Entry:
    fields = Deb822(paragraph)
    return Entry(
        fields["Package"], fields["Version"], fields["Filename"], int(fields["Size"]), fields["SHA256"], fields
    )
