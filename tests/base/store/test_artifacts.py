"""Workers with caches of their own around one store. A folder stands in for the bucket, which behaves alike."""

import os
import time
from types import SimpleNamespace

import pytest

from patchwatt.base.errors import InfraError
from patchwatt.base.files import hash_of_file
from patchwatt.base.store import FolderStore
from patchwatt.base.store.artifacts import Artifacts, CachedArtifacts, name_of, open_artifacts


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


@pytest.fixture
def worker(store, tmp_path):
    return lambda name: CachedArtifacts(store, tmp_path / name)


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_file_is_hashed_once_until_it_changes(worker, store, is_cached, monkeypatch):
    artifacts, hashed, clock = worker("a") if is_cached else Artifacts(store.folder), [], [7200]
    file = artifacts.path(digest := artifacts.add_bytes(b"kernel"))
    os.utime(file, (1, 1))
    monkeypatch.setattr(
        "patchwatt.base.store.artifacts.time", SimpleNamespace(time=lambda: clock[0], time_ns=time.time_ns)
    )
    monkeypatch.setattr(
        "patchwatt.base.store.artifacts.hash_of_file", lambda path: hashed.append(path) or hash_of_file(path)
    )
    assert [artifacts.path(digest) for _ in range(5)] == [file] * 5 and hashed == [file]

    def damage_is_found():
        return not artifacts.is_intact(digest) or file.read_bytes() == b"kernel"

    file.write_bytes(b"kernal")
    os.utime(file, (1, 1))  # as when the disk itself decays
    clock[0] += 3600
    assert damage_is_found()
    artifacts.add_bytes(b"kernel")
    os.utime(file, (2, 2))
    artifacts.path(digest)
    file.write_bytes(b"kernal")
    assert damage_is_found()


def test_a_damaged_copy_is_fetched_again(worker):
    digest = worker("builder").add_bytes(b"kernel")
    worker("measurer").path(digest).write_bytes(b"kernal")
    assert worker("measurer").path(digest).read_bytes() == b"kernel"


@pytest.mark.parametrize("damage", [b"kernal", b"ker", None])
def test_a_lost_artifact_is_missing_until_a_worker_with_a_sound_copy_looks(worker, store, damage):
    digest = worker("builder").add_bytes(b"kernel")
    store.put_bytes(name_of(digest), damage) if damage else store.remove(name_of(digest))
    assert not worker("measurer").is_intact(digest)
    with pytest.raises(InfraError, match="missing or damaged"):
        worker("measurer").path(digest)
    assert worker("builder").is_intact(digest)
    assert worker("measurer").path(digest).read_bytes() == b"kernel"


def test_a_store_that_fails_is_not_taken_for_an_empty_one_and_a_copy_needs_no_store(worker, store, tmp_path):
    digest = worker("builder").add_bytes(b"kernel")
    store.folder.rename(tmp_path / "away")
    store.folder.touch()
    for artifacts in (worker("builder"), worker("measurer"), Artifacts(store.folder)):
        with pytest.raises(InfraError, match="Cannot use"):
            artifacts.is_intact(digest)
    assert worker("builder").path(digest).read_bytes() == b"kernel"


def test_nor_is_the_empty_folder_that_a_workers_mount_leaves(settings):
    artifacts = open_artifacts(settings.model_copy(update={"broker_url": "redis://stack"}))
    with pytest.raises(InfraError, match="still mounted"):
        artifacts.is_intact("0" * 64)
    artifacts.store.put_bytes("installations/1", b"")
    assert not artifacts.is_intact("0" * 64)


def test_a_full_disk_is_an_infrastructure_error_and_leaves_no_half_of_a_file(worker, store, monkeypatch, tmp_path):
    digest = worker("builder").add_bytes(b"kernel")
    monkeypatch.setattr("shutil.copyfileobj", lambda *_: os.write(full.fileno(), b"x"))
    with open("/dev/full", "wb") as full, pytest.raises(InfraError, match="No space left"):  # noqa: PTH123
        worker("measurer").is_intact(digest)
    assert list((tmp_path / "measurer").glob("*/*")) == []
    assert store.exists(name_of(digest))


def test_trimming_takes_the_oldest_copies_but_none_in_use_and_nothing_of_the_store(worker, store):
    digests = [worker("builder").add_bytes(bytes([number]) * 10) for number in range(4)]
    booting = worker("builder")
    booting.path(digests[0])
    for age, digest in enumerate(digests):
        os.utime(booting.local.path(name_of(digest)), (age, age))
    assert worker("builder").trim(25) == 20
    assert {each.name for each in booting.local.list()} == {name_of(digests[0]), name_of(digests[3])}
    store.put_bytes("diffs/not-an-artifact", b"x")
    assert booting.size() == 40
