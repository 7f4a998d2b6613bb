"""A real S3-compatible server, SeaweedFS, with generated keys.

with S3Server(folder) as server:  # or S3Server(folder, "10.0.0.1", launcher=("ip", "netns", "exec", "control"))
    settings = Settings(**server.settings("s3://bucket/prefix"))
    open_store(settings).create()
"""

import json
import secrets
import subprocess
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from patchwatt.base.errors import InfraError
from patchwatt.base.processes import child
from patchwatt.base.settings import Settings
from patchwatt.base.store import open_store
from tests.support.ports import free_ports
from tests.support.tools import program

_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_PATIENCE_SECONDS = 180


class S3Server:
    """`launcher` goes before the command. `start` waits for the server, so this process must reach `host`."""

    def __init__(self, folder, host="127.0.0.1", launcher=()):
        self.folder, self.host, self._launcher = folder, host, launcher
        self.access_key, self.secret_key = secrets.token_hex(10), secrets.token_hex(20)
        self._ports = dict(zip(_PORTS, free_ports(len(_PORTS), "127.0.0.1" if launcher else host), strict=True))
        self.endpoint = f"http://{host}:{self._ports['s3.port']}"
        self._running = ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def settings(self, url="s3://patchwatt"):
        keys = {"s3_access_key": self.access_key, "s3_secret_key": self.secret_key}
        return {"artifacts_url": url, "s3_endpoint": self.endpoint, **keys}

    def start(self):
        """After `stop` it comes back with the same address, keys and objects."""
        (self.folder / "data").mkdir(mode=0o700, parents=True, exist_ok=True)
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "data/keys.json").write_text(json.dumps({"identities": [identity]}))
        with ExitStack() as running, (self.folder / "weed.log").open("ab") as log:
            # Its own HOME and folder, because it looks for configuration in both.
            environment = {
                "HOME": str(self.folder),
                "TMPDIR": str(self.folder),
                "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            }
            process = running.enter_context(
                child(self._command(), cwd=self.folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
            )
            running.callback(process.kill)
            self._wait_for(process)
            self._running = running.pop_all()

    def stop(self):
        self._running.close()
        for key, port in self._ports.items():  # It has no option for where these go.
            Path(f"/tmp/seaweedfs-{key.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def _command(self):
        options = self._ports | {
            **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), self.host),
            "dir": "data",
            "s3.config": "data/keys.json",
            "s3.iam": "false",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 200,
            "volume.minFreeSpace": "200MiB",
            "volume.preStopSeconds": 0,
        }
        return [
            *self._launcher,
            program("weed"),
            "server",
            "-s3",
            *(f"-{key}={value}" for key, value in options.items()),
        ]

    def _wait_for(self, process):
        store, deadline = open_store(Settings(**self.settings())), time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                store.create()
                store.put_bytes("is-ready", b"yes")
                store.remove("is-ready")
                return
            except InfraError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    last_words = (self.folder / "weed.log").read_text(errors="replace")[-2000:]
                    raise AssertionError(f"SeaweedFS did not start: {error}\n{last_words}") from None
                time.sleep(0.1)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    """The settings of an empty store."""
    return s3_server.settings(f"s3://patchwatt/{uuid.uuid4().hex}")
