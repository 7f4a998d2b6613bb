"""A program that holds a guest, and the three lines that come out of it. Here it is a child of ours."""

import os
import selectors
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Literal, Protocol

from patchwatt.guest import clock
from patchwatt.host.access import Host, LocalHost
from patchwatt.processes import GRACE_SECONDS, child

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
        """From any thread."""


class Launcher(Protocol):
    @property
    def host(self) -> Host: ...

    def tsc_khz(self) -> int: ...

    def launch(self, command_for: CommandFor) -> AbstractContextManager[Wires]: ...


class LocalLauncher:
    host = LocalHost()

    def tsc_khz(self) -> int:
        return clock.host_tsc_khz()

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
