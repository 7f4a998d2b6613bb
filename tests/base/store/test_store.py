"""A folder and a bucket behave alike, and neither takes a failure for a missing object."""

import os
import socket
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.settings import Settings
from patchwatt.base.store import open_store

UNUSED = {"artifacts_url": "s3://team/a", "s3_endpoint": "http://127.0.0.1:1", "s3_access_key": "a"}
UNUSED |= {"s3_secret_key": "hush"}


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.machine)])
def store(request, tmp_path):
    return open_store(Settings(home=tmp_path, **request.getfixturevalue("bucket") if request.param == "bucket" else {}))


def test_objects_come_back_as_they_were_put(store, tmp_path):
    name = "logs/dag_id=build/run_id=asset__2026-01-01T00:00:00+00:00/attempt=1.log"
    (tmp_path / "in").write_bytes(b"first")
    store.create()
    store.put_file(name, tmp_path / "in")
    store.put_bytes("logs/empty", b"")
    store.put_bytes("other", b"x")
    assert store.get_bytes(name) == b"first"
    store.put_bytes(name, b"second")
    assert store.get_file(name, tmp_path / "new/out")
    assert (tmp_path / "new/out").read_bytes() == b"second"
    assert store.get_bytes("logs/empty") == b""
    assert store.exists("logs/empty")
    assert {each.name: each.size for each in store.list("logs/")} == {name: 6, "logs/empty": 0}
    assert [each.name for each in store.list("logs/dag_id=b")] == [name]
    assert [abs(each.time - datetime.now(UTC)) < timedelta(hours=1) for each in store.list()] == [True] * 3


def test_a_missing_object_is_no_error(store, tmp_path):
    store.put_bytes("a/b", b"x")
    store.put_bytes("a/c", b"x")
    store.remove("a/b")
    store.remove("a/b")
    (tmp_path / "kept").write_text("as it was")
    assert (store.exists("a/b"), store.get_bytes("a/b"), store.get_file("a/b", tmp_path / "kept")) == (
        False,
        None,
        False,
    )
    assert (tmp_path / "kept").read_text() == "as it was"
    assert not list(store.list("nothing/"))


@pytest.mark.parametrize("name", ["", "/a", "a/../../b", "a//b", "a/.partial-1/b", "a\nb"])
def test_a_name_stays_inside_the_store(tmp_path, name):
    with pytest.raises(ValueError, match="cannot name"):
        open_store(Settings(home=tmp_path)).put_bytes(name, b"x")


def test_a_disk_that_cannot_be_written_is_an_infrastructure_error(store, tmp_path):
    store.put_bytes("a", b"x")
    (tmp_path / "file").touch()
    with pytest.raises(InfraError, match="Cannot use"):
        store.get_file("a", tmp_path / "file/below")


@pytest.mark.machine
@pytest.mark.parametrize(
    ("change", "message"),
    [({"artifacts_url": "s3://no-such-bucket"}, "NoSuchBucket"), ({"s3_secret_key": "wrong"}, "Check s3_access_key")],
)
def test_a_refusal_is_not_taken_for_a_missing_object(bucket, change, message):
    store = open_store(Settings(**bucket | change))
    for ask in (store.exists, store.get_bytes, lambda prefix: list(store.list(prefix))):
        with pytest.raises(InfraError, match=message):
            ask("a")


class FailsToJoinParts(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        begun, failed = b"<R><UploadId>1</UploadId></R>", b"<Error><Code>InvalidPart</Code><ETag>1</ETag></Error>"
        self.send_response(200)
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(failed if "uploadId" in self.path else begun)

    do_PUT = do_POST


def test_an_upload_that_fails_after_the_status_200_is_not_taken_for_stored(monkeypatch):
    monkeypatch.setattr("patchwatt.base.store.s3._PART_BYTES", 5 << 20)
    with HTTPServer(("127.0.0.1", 0), FailsToJoinParts) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        store = open_store(Settings(**UNUSED | {"s3_endpoint": f"http://127.0.0.1:{server.server_port}"}))
        with pytest.raises(InfraError, match="failed to join"):
            store.put_bytes("a", bytes(6 << 20))
        server.shutdown()


def test_a_file_is_on_the_disk_before_its_name_and_its_name_before_the_return(tmp_path, monkeypatch):
    flushed, target = [], tmp_path / "artifacts/a/b"
    monkeypatch.setattr(
        os, "fsync", lambda fd: flushed.append((Path(f"/proc/self/fd/{fd}").resolve(), target.exists()))
    )
    open_store(Settings(home=tmp_path)).put_bytes("a/b", b"x")
    assert [(path.name, is_named) for path, is_named in flushed] == [
        ("b", False),
        *((name, True) for name in ("a", "artifacts", tmp_path.name)),
    ]


@pytest.mark.machine
def test_nor_is_an_outage():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        store = open_store(Settings(**UNUSED | {"s3_endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}"}))
        with pytest.raises(InfraError, match="refused"):
            store.exists("a")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("artifacts_url", url) for url in ("/mnt/a", "s3://", "s3://Team", "s3://a:hush@team", "s3://team/../a")),
        *(("s3_endpoint", url) for url in (None, "s3:9000", "http://a:hush@s3", "http://s3/team", "http://s3:port")),
        ("s3_region", "eu west"),
        ("s3_access_key", None),
        ("s3_secret_key", None),
    ],
)
def test_a_bad_setting_is_named_and_no_key_is_taken_from_elsewhere(monkeypatch, key, value):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "MINIO_ACCESS_KEY", "MINIO_SECRET_KEY"):
        monkeypatch.setenv(name, "other")
    with pytest.raises(UsageError, match=key) as refusal:
        open_store(Settings(**UNUSED | {key: value}))
    assert "hush" not in str(refusal.value)
