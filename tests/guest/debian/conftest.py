import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from patchwatt.guest.debian.archive import open_archive
from tests.support.mirror import TinyMirror


@pytest.fixture
def mirror(tmp_path):
    return TinyMirror(tmp_path / "mirror")


@pytest.fixture
def archive_of(settings, mirror):
    usual = {"release": "bookworm", "mirror": str(mirror.folder), "keyring": mirror.keyring, "cache": settings.home}
    return lambda **changes: open_archive(**usual | changes)


@pytest.fixture
def web(mirror, monkeypatch):
    """The mirror on a web server, which is also a proxy for it. `asked` are the requests."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.path = urlsplit(self.path).path
            super().do_GET()

        def log_message(self, *_):
            pass

    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=mirror.folder)) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
