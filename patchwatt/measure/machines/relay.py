"""Reaching a guest on another machine through `workers/measure/relay.c`, which also stamps the window's edges."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path

from patchwatt.base.errors import InfraError
from patchwatt.base.host.access import Host, Process, compiled
from patchwatt.base.host.cpus import cpu_list
from patchwatt.guest.link import CommandFor, Edges, Wire, Wires

_AGENT_DESCRIPTOR = 3
_HEADER = struct.Struct("<IIQQ")
_WIRES: tuple[Wire, ...] = ("agent", "console", "complaints")
_STARTED, _EXITED = 3, 4
_START_SECONDS = 60


class RelayLauncher:
    def __init__(self, host: Host, home: Path, cpus: frozenset[int] = frozenset()) -> None:
        self.host = host
        self._relay = compiled(home, "relay")
        self._placement = ("taskset", "-c", cpu_list(cpus)) if cpus else ()

    @contextmanager
    def launch(self, command_for: CommandFor) -> Iterator[Wires]:
        command = [*self._placement, self.host.put(self._relay), "carry", *command_for(_AGENT_DESCRIPTOR)]
        with self.host.spawn(command) as process:
            yield _RelayedWires(self.host, process)


class _RelayedWires:
    def __init__(self, host: Host, process: Process) -> None:
        self._host, self._process = host, process
        self._status: int | None = None
        self.pid = 0
        self.edges: Edges | None = None
        self.receive(_START_SECONDS)
        if not self.pid:
            raise InfraError(f"The relay on {host.name} did not start within {_START_SECONDS} s.")

    @property
    def is_open(self) -> bool:
        return self._status is None

    def send(self, data: bytes, seconds: float) -> None:
        with suppress(OSError, ValueError):  # Receiving says why.
            self._process.stdin.write(data)

    def receive(self, seconds: float) -> list[tuple[Wire, bytes]]:
        if not wait([self._process.stdout.fileno()], seconds):
            return []
        kind, length, sent, now = _HEADER.unpack(self._take(_HEADER.size))
        data = self._take(length)
        if kind == _STARTED:
            self.pid = int(data)
        elif kind == _EXITED:
            self._status = int(data)
        else:
            self.edges = (sent, now) if _WIRES[kind] == "agent" else self.edges
            return [(_WIRES[kind], data)]
        return []

    def confirm_reachable(self) -> None:
        self._host.run(["true"])

    def exit_status(self) -> int | None:
        return self._status

    def stop(self) -> None:
        self._process.stdin.close()

    def _take(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._process.stdout.read(count - len(data))):
                complaint = self._process.stderr.read(2000).decode(errors="replace").strip()
                raise InfraError(f"The relay on {self._host.name} ended: {complaint or 'it was killed or cut off'}")
            data += more
        return data
