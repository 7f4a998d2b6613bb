"""The way to a guest's agent: a byte stream that fails when the guest does, and the console's lines that say why."""

import os
import re
import selectors
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal, Protocol

from patchwatt.base.host.access import Host, LocalHost
from patchwatt.base.processes import GRACE_SECONDS, child
from patchwatt.guest.protocol import GuestLost

MAX_CAPTURED_BYTES = 8 << 20
AFTERMATH_SECONDS = 1.0
"""How long a dying kernel may go on printing."""
MAX_LINES = 14
LAST_LINES = 8

_FATAL = re.compile(r"Kernel panic - not syncing|\bOops: |^PANIC: early exception|-- System halted", re.MULTILINE)
_CAUSE = re.compile(
    r"\bBUG: |kernel BUG at|general protection fault|invalid opcode|divide error|VFS: Cannot open root|"
    r"Out of memory|rcu.*detected stall|blocked for more than|^patchwatt-agent: "
)
_PLACE = re.compile(r"\bRIP: 0010:|\bComm: |^ +[\w.]+\+0x[0-9a-f]+/0x")
_TIMESTAMP = re.compile(r"^\[ *\d+\.\d+\] ?")

Wire = Literal["agent", "console", "complaints"]
Edges = tuple[int, int]
"""A window's start and end, in nanoseconds of its machine's CLOCK_MONOTONIC."""
CommandFor = Callable[[int], Sequence[str]]
"""Gets the descriptor of the agent's socket. The console is standard output, and complaints go to standard error."""


class Wires(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def is_open(self) -> bool: ...

    @property
    def edges(self) -> Edges | None:
        """From the last bytes sent to the agent to the last received, if somebody nearer to it stamps them."""

    def send(self, data: bytes, seconds: float) -> None: ...

    def receive(self, seconds: float) -> list[tuple[Wire, bytes]]: ...

    def confirm_reachable(self) -> None:
        """Raises InfraError if silence may be the network's fault."""

    def exit_status(self) -> int | None:
        """Once the wires have closed. None if the program keeps running."""

    def stop(self) -> None:
        """From any thread. Whoever waits for a line gets an InfraError."""


class Launcher(Protocol):
    @property
    def host(self) -> Host: ...

    def launch(self, command_for: CommandFor) -> AbstractContextManager[Wires]: ...


class LocalLauncher:
    host = LocalHost()

    @contextmanager
    def launch(self, command_for: CommandFor) -> Iterator[Wires]:
        ours, theirs = socket.socketpair()
        command = command_for(theirs.fileno())
        with (
            ours,
            theirs,
            selectors.DefaultSelector() as selector,
            child(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=[theirs.fileno()]) as process,
        ):
            theirs.close()
            yield _ChildWires(process, ours, selector)


HERE = LocalLauncher()


class _ChildWires:
    edges = None

    def __init__(
        self, process: subprocess.Popen[bytes], agent: socket.socket, selector: selectors.BaseSelector
    ) -> None:
        assert process.stdout and process.stderr
        self.pid = process.pid
        self._process, self._agent, self._selector = process, agent, selector
        selector.register(agent, selectors.EVENT_READ, "agent")
        selector.register(process.stdout, selectors.EVENT_READ, "console")
        selector.register(process.stderr, selectors.EVENT_READ, "complaints")

    @property
    def is_open(self) -> bool:
        return bool(self._selector.get_map())

    def send(self, data: bytes, seconds: float) -> None:
        self._agent.settimeout(seconds)
        # If the guest is gone, receiving says why.
        with suppress(ConnectionError, TimeoutError):
            self._agent.sendall(data)

    def receive(self, seconds: float) -> list[tuple[Wire, bytes]]:
        received = []
        for key, _ in self._selector.select(seconds):
            try:
                data = os.read(key.fd, 65536)
            except ConnectionResetError:
                data = b""
            if not data:
                self._selector.unregister(key.fileobj)
            received.append((key.data, data))
        return received

    def confirm_reachable(self) -> None:
        pass

    def exit_status(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        return self._process.returncode

    def stop(self) -> None:
        self._process.kill()


class Link(ABC):
    """A stream whose `receive_line` raises GuestLost when the guest fails."""

    def __init__(self, wires: Wires) -> None:
        self.wires = wires
        self._received: dict[Wire, bytearray] = {wire: bytearray() for wire in ("agent", "console", "complaints")}
        self._console_checked = 0
        self._limit = 0.0

    @property
    def console(self) -> str:
        return self._received["console"].decode(errors="replace").replace("\r", "")

    def allow(self, seconds: float) -> None:
        """Set how long the agent may take over each line."""
        self._limit = seconds

    def send(self, data: bytes) -> None:
        self.wires.send(data, self._limit)

    def receive_line(self) -> bytes:
        deadline, replies = time.monotonic() + self._limit, self._received["agent"]
        while True:
            self._check_health()
            if end := replies.find(b"\n") + 1:
                line = bytes(replies[:end])
                del replies[:end]
                return line
            if not self.wires.is_open:
                raise self._reason_for_exit(self.wires.exit_status())
            if not self._read(deadline):
                self.wires.confirm_reachable()
                raise GuestLost(f"gave no answer within {self._limit:g} s")

    @abstractmethod
    def _reason_for_exit(self, status: int | None) -> Exception: ...

    @property
    def _complaint(self) -> str:
        return self._received["complaints"].decode(errors="replace").strip()

    def _read(self, deadline: float) -> bool:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return False
        for wire, data in self.wires.receive(remaining):
            self._received[wire].extend(data)
            if len(self._received[wire]) > MAX_CAPTURED_BYTES:
                raise GuestLost(f"printed more than {MAX_CAPTURED_BYTES >> 20} MB")
        return True

    def _check_health(self) -> None:
        printed = self._received["console"]
        unchecked = printed[self._console_checked :]
        self._console_checked += unchecked.rfind(b"\n") + 1
        if shows_death(unchecked.decode(errors="replace")):
            deadline = time.monotonic() + AFTERMATH_SECONDS
            while self.wires.is_open and b"---[ end Kernel panic" not in printed and self._read(deadline):
                pass
            raise GuestLost("panicked")


def shows_death(console: str) -> bool:
    return _FATAL.search(console) is not None


def telling_lines(console: str) -> list[str]:
    """The cause, the panic and the innermost stack frames; failing those, the last lines."""
    lines = [_TIMESTAMP.sub("", line).rstrip()[:200] for line in console.splitlines() if line.strip()]
    causes = [number for number, line in enumerate(lines) if _FATAL.search(line) or _CAUSE.search(line)]
    if not causes:
        return lines[-LAST_LINES:]
    aftermath = [number for number in range(causes[0], len(lines)) if _PLACE.search(lines[number])]
    # Causes go first, so that a long stack never pushes the panic out.
    chosen = [number for number in [*causes, *aftermath] if not lines[number].startswith("---[ end")][:MAX_LINES]
    told = [lines[number] for number in sorted(chosen)] + ([] if shows_death(console) else lines[-3:])
    return list(dict.fromkeys(told))


def explain(sentence: str, console: str) -> str:
    lines = telling_lines(console)
    return "\n".join([sentence, *lines]) if lines else f"{sentence} The console printed nothing."
