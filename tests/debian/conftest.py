import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from patchwatt.debian import mirror as mirror_module
from patchwatt.debian.archive import Archive
from tests.support.mirror import TinyMirror


@pytest.fixture
def mirror(tmp_path):
    return TinyMirror(tmp_path / "mirror")


@pytest.fixture
def open_archive(settings, mirror):
    return lambda **changes: Archive(settings.model_copy(update=mirror.settings | changes), settings.home)


@pytest.fixture
def web(mirror, monkeypatch):
    """The mirror on a web server, which is also a proxy for it. `asked` are the requests, `busy` the 503s to come."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.path = self.path.removeprefix(server.url)
            server.busy -= 1
            return self.send_error(503) if server.busy >= 0 else super().do_GET()

        def log_message(self, *_):
            pass

    monkeypatch.setattr(mirror_module, "FIRST_PAUSE_SECONDS", 0)
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=mirror.folder)) as server:
        server.asked, server.busy, server.url = [], 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
