"""Real throwaway git repositories, and a loopback server for them."""

import base64
import http.server
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from patchwatt.kernel.isolated_git import environment


def git(folder, *arguments, stdin=None, **variables):
    command = ["git", "-C", folder, *arguments]
    done = subprocess.run(command, input=stdin, env=environment() | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class History:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "--template=", "--initial-branch=main")

    def git(self, *arguments, **options):
        return git(self.folder, *arguments, **options)

    def commit(self, subject, files=None, date=1_000_000_000):
        """`files` maps a path to its text or bytes, or to None to delete it."""
        for name, content in (files or {}).items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "--all", "--force")
        self.git("commit", "--allow-empty", "-m", subject, GIT_COMMITTER_DATE=f"{date} +0000")
        return self.git("rev-parse", "HEAD")


def numbered_lines(**replaced):
    """Thirty lines. `line3="x"` replaces the third."""
    return "".join(replaced.get(f"line{number}", f"line {number}") + "\n" for number in range(1, 31))


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def serving(server):
    """Runs a socketserver on loopback and yields its `host:port`."""
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def git_daemon(folder):
    """Yields the URL of the repository in that folder."""

    class Daemon(socketserver.BaseRequestHandler):
        def handle(self):
            command = [
                "git",
                "daemon",
                "--inetd",
                "--export-all",
                "--log-destination=none",
                f"--base-path={folder.parent}",
            ]
            subprocess.run(command, stdin=self.request, stdout=self.request, env=environment())

    with serving(socketserver.TCPServer(("127.0.0.1", 0), Daemon)) as address:
        yield f"git://{address}/{folder.name}"


@contextmanager
def private_server(folder, logins):
    """Serves the repository over HTTP to those `logins`. Yields its address, and the command lines of git meanwhile."""
    command_lines = []

    class Private(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            for process in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    if address.encode() in (words := process.read_bytes()):
                        command_lines.append(words.decode())
            if base64.b64decode(self.headers.get("Authorization", "")[6:]).decode() in logins:
                git(folder, "update-server-info")
                self.directory = str(folder)
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

        def log_message(self, *_):
            pass

    with serving(http.server.HTTPServer(("127.0.0.1", 0), Private)) as address:
        yield f"{address}/.git", command_lines


@contextmanager
def dead_end(*, listening):
    """A loopback `host:port` that refuses connections, or accepts them and says nothing."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        yield f"127.0.0.1:{port.getsockname()[1]}"
