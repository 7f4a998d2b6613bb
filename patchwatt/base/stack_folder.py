"""The private folder of a home's services, PostgreSQL among them: their secrets, ports and logs."""

import os
import random
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from patchwatt.base.errors import InfraError
from patchwatt.base.files import atomically, file_lock, free_mb, hash_of

LOOPBACK = "127.0.0.1"

# Below the range that Linux lends to outgoing connections, which could take a port before its service binds it.
_PORTS = range(20000, 32768)
_RESERVE_MB = 24
_TELLING = re.compile(r"(?i)\b(fatal|panic|critical|failed|could not)\b|(error|exception)\b")
_LINES = 8


class StackFolder:
    def __init__(self, home: Path) -> None:
        self.path = home.absolute() / "stack"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / "logs").mkdir(exist_ok=True)

    @property
    def id(self) -> str:
        """Marks this stack's processes. The same by any path to the folder, and different for a copy of it."""
        status = self.path.stat()
        return hash_of(status.st_dev, status.st_ino, self.secret("stack"))[:16]

    def airflow_home(self) -> Path:
        self.create()
        home = self.path.resolve() / "airflow"
        # Or each service would write one, all at the same time.
        write_private(home / "airflow.cfg", "# Written at every start. The configuration is in the environment.\n")
        return home

    @contextmanager
    def spare_room(self) -> Iterator[None]:
        """Frees a file that is kept for the purpose. On a full disk PostgreSQL neither starts nor takes a client."""
        reserve = self.path / "reserve"
        reserve.unlink(missing_ok=True)
        yield
        if self.path.exists() and free_mb(self.path) > 4 * _RESERVE_MB:
            with reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE_MB * 10**6)

    def log(self, service: str) -> Path:
        return self.path / "logs" / f"{service}.log"

    def secret(self, name: str) -> str:
        path = self.path / "secrets" / name
        if not path.exists():
            self.create()
            with file_lock(self.path / "secrets.lock"):
                if not path.exists():
                    write_private(path, token_hex(32))
        if not (secret := path.read_text().strip()):
            raise InfraError(f"{path} is empty. Put it back from a copy, or remove it to have a new one made.")
        return secret

    def port(self, service: str) -> int:
        if service not in (ports := self._ports()):
            raise InfraError(f"{self.path / 'ports' / service} holds no port. Run `patchwatt down`, and try again.")
        return ports[service]

    def _ports(self) -> dict[str, int]:
        texts = {path.name: path.read_bytes().strip() for path in (self.path / "ports").glob("[!.]*")}
        return {service: int(text) for service, text in texts.items() if text.isdigit() and 0 < int(text) < 2**16}

    def claim_port(self, service: str) -> int:
        """For a service that is about to start: its last port if that is still free, else a new one."""
        last = self._ports()
        unused = [port for port in random.SystemRandom().sample(_PORTS, 100) if port not in last.values()]
        for port in [last[service], *unused] if service in last else unused:
            if is_free(port):
                write_private(self.path / "ports" / service, str(port))
                return port
        raise InfraError(f"found no free port on {LOOPBACK} for {service}")


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def write_private(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.touch(mode=0o600)
        draft.write_text(text)


def open_new_log(path: Path) -> BinaryIO:
    """The log of the last run is kept as NAME.previous.log."""
    if path.exists():
        path.replace(path.with_suffix(".previous.log"))
    return path.open("ab")


def failure(what: str, log: Path) -> InfraError:
    lines = [line[:300] for line in log.read_text(errors="replace").splitlines()[-200:] if line.strip()]
    telling = [line for line in lines if _TELLING.search(line)] or lines
    return InfraError("\n".join([f"{what}:", *(f"  {line}" for line in telling[-_LINES:]), f"The full log is {log}"]))
