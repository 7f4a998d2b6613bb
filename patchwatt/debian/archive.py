"""One release as it was when first used: its verified index, the versions chosen from it, and their files.

Callers hold the cache's lock.
"""

import difflib
import json
import re
import zlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from patchwatt.debian.index import Index, Package
from patchwatt.debian.mirror import AbsentFileError, BadFileError, Mirror, open_mirror
from patchwatt.debian.release import verified_index
from patchwatt.debian.resolve import Resolver, UnresolvedError
from patchwatt.errors import InfraError, UsageError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of_file
from patchwatt.progress import Progress, silent
from patchwatt.settings import Settings

DOWNLOADS_AT_ONCE = 4

Closures = dict[str, list[Package] | str]
"""For each package that was asked for, everything that it needs, or why it cannot be had."""


class Archive:
    def __init__(self, settings: Settings, folder: Path, progress: Progress = silent) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", settings.debian_release):
            raise UsageError(f"debian_release is one word, such as bookworm, not {settings.debian_release!r}.")
        self._settings, self._progress, self.release = settings, progress, settings.debian_release
        self._pool = folder / "packages"
        self._index_file, self._lock_file = folder / f"{self.release}.index", folder / f"{self.release}.lock.json"

    def closures(self, names: Collection[str]) -> Closures:
        """As far as is known without downloading a package."""
        locked = _read_lock(self._lock_file)
        if new := sorted(set(names) - locked.keys()):
            locked |= self._resolved(new)
            _write_lock(self._lock_file, locked)
        return {name: self._unless_failed(locked[name]) for name in sorted(names)}

    def unknown(self, names: Collection[str]) -> list[str]:
        doubtful = (name for name, closure in self.closures(names).items() if isinstance(closure, str))
        return [name for name in doubtful if not self._index.named(name) and not self._index.providing(name)]

    def similar_name(self, name: str) -> str | None:
        names = self._index.names
        close = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.8)
        return next(iter(close or sorted((each for each in names if each.startswith(name.lower())), key=len)), None)

    def file_of(self, package: Package) -> Path:
        return self._pool / PurePosixPath(package.path).name

    def download(self, packages: Iterable[Package]) -> None:
        """A package that the mirror gets wrong is noted as failed, which `closures` then tells."""
        absent = [package for package in packages if not self._keep_if_intact(package)]
        if not absent:
            return
        with open_mirror(self._settings.debian_mirror) as mirror:
            pool = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
            try:
                for done, _ in enumerate(pool.map(lambda package: self._download(mirror, package), absent), 1):
                    self._progress("downloading Debian packages", done, len(absent))
            finally:
                pool.shutdown(cancel_futures=True)

    def forget_failures(self) -> None:
        for note in self._pool.glob("*.failed"):
            note.unlink()

    def update(self) -> None:
        """Move to the mirror's present versions, and remove the files that no release still needs."""
        self._fetch_index()
        _write_lock(self._lock_file, self._resolved(_read_lock(self._lock_file)))
        closures = (each for lock in self._pool.parent.glob("*.lock.json") for each in _read_lock(lock).values())
        needed = {self.file_of(package) for each in closures if not isinstance(each, str) for package in each}
        for file in set(self._pool.glob("*.deb")) - needed:
            file.unlink()

    @cached_property
    def _index(self) -> Index:
        if not self._index_file.exists():
            self._fetch_index()
        try:
            return Index(zlib.decompress(self._index_file.read_bytes()))
        except zlib.error:
            raise InfraError(f"{self._index_file} is damaged. Run `patchwatt image --update`.") from None

    def _fetch_index(self) -> None:
        self._progress(f"reading the list of Debian {self.release}'s packages")
        with open_mirror(self._settings.debian_mirror) as mirror, atomically(self._index_file) as file:
            file.write_bytes(zlib.compress(verified_index(mirror, self.release, self._settings.debian_keyring), 1))
        self.__dict__.pop("_index", None)

    def _resolved(self, names: Iterable[str]) -> Closures:
        resolver = Resolver(self._index)
        closures: Closures = {}
        for name in names:
            try:
                closures[name] = resolver.closure(name)
            except UnresolvedError as error:
                closures[name] = f"Debian {self.release} {error}."
        return closures

    def _unless_failed(self, closure: list[Package] | str) -> list[Package] | str:
        for package in () if isinstance(closure, str) else closure:
            if self._note_of(package).exists() and not self.file_of(package).exists():
                return self._note_of(package).read_text()
        return closure

    def _note_of(self, package: Package) -> Path:
        return self._pool / f"{package.sha256}.failed"

    def _keep_if_intact(self, package: Package) -> bool:
        file = self.file_of(package)
        if file.exists() and hash_of_file(file) != package.sha256:
            file.unlink()
        return file.exists()

    def _download(self, mirror: Mirror, package: Package) -> None:
        try:
            target, content = self.file_of(package), mirror.read(package.path, package.sha256, package.size)
        except BadFileError as error:
            again = "`patchwatt image` to try again"
            if isinstance(error, AbsentFileError):  # A point release removes the versions that it replaces.
                again = "`patchwatt image --update` to move to the mirror's present versions"
            advice = f"{error} Put a good copy at {self.file_of(package)}, or run {again}."
            target, content = self._note_of(package), advice.encode()
        with atomically(target) as file:
            file.write_bytes(content)


def _read_lock(file: Path) -> Closures:
    try:
        stored = json.loads(file.read_text()) if file.exists() else {}
        return {
            name: each if isinstance(each, str) else [Package(**one) for one in each] for name, each in stored.items()
        }
    except (ValueError, TypeError, AttributeError):
        raise InfraError(f"{file} is damaged. Delete it, and the same versions are chosen again.") from None


def _write_lock(file: Path, closures: Closures) -> None:
    with atomically(file) as partial:
        partial.write_text(json.dumps(closures, default=asdict, indent=1, sort_keys=True))
