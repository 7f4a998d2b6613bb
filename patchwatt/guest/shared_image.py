"""Guest images in the store. Mirrors and compilers differ between workers, so all take the first one's image."""

import logging
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from patchwatt.files import atomically
from patchwatt.hashing import hash_of_file
from patchwatt.processes import output_of
from patchwatt.store import Store

CHOICES, DISKS = "guest/choices/", "guest/disks/"

log = logging.getLogger(__name__)

Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class Choice:
    """The image that stands for one set of needs."""

    id: Hash
    tools: dict[str, str]
    missing: dict[str, str]
    disk: Hash
    """The SHA-256 of the packed image."""


_FORMAT = TypeAdapter(Choice)


def chosen(store: Store, key: str) -> Choice | None:
    content = store.get_bytes(CHOICES + key)
    try:
        return None if content is None else _FORMAT.validate_json(content)
    except ValidationError:
        log.warning("%s%s in %s is damaged, so the guest image is chosen anew.", CHOICES, key, store.place)
        return None


def has_disk(store: Store, choice: Choice) -> bool:
    return store.exists(DISKS + choice.disk)


def fetch_disk(store: Store, choice: Choice, target: Path) -> bool:
    with _scratch_beside(target) as packed:
        if not store.get_file(DISKS + choice.disk, packed):
            return False
        if hash_of_file(packed) != choice.disk:
            log.warning("The guest image %s in %s is damaged, so it is removed.", choice.id, store.place)
            store.remove(DISKS + choice.disk)
            return False
        with tarfile.open(packed) as tar, atomically(target) as image:
            tar.makefile(next(iter(tar)), str(image))
    return True


def choose(store: Store, key: str, image: Path, tools: dict[str, str], missing: dict[str, str]) -> None:
    """Call this and `fetch_disk` with the guest cache locked."""
    with _scratch_beside(image) as packed:
        output_of(["tar", "--sparse", "-I", "gzip -1", "-C", image.parent, "-cf", packed, image.name])
        choice = Choice(image.stem, tools, missing, hash_of_file(packed))
        store.put_file(DISKS + choice.disk, packed)
    store.put_bytes(CHOICES + key, _FORMAT.dump_json(choice))
    _remove_unchosen_disks(store)


def keys(store: Store) -> list[str]:
    return [each.name.removeprefix(CHOICES) for each in store.list(CHOICES)]


def forget(store: Store, key: str) -> None:
    store.remove(CHOICES + key)


@contextmanager
def _scratch_beside(image: Path) -> Iterator[Path]:
    image.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=image.parent) as folder:
        yield Path(folder, "packed")


def _remove_unchosen_disks(store: Store) -> None:
    """A new one may be about to be chosen."""
    wanted = {DISKS + choice.disk for key in keys(store) if (choice := chosen(store, key))}
    for each in list(store.list(DISKS)):
        if each.name not in wanted and each.time < datetime.now(UTC) - timedelta(days=1):
            store.remove(each.name)
