"""The way to a guest's agent: a byte stream that fails when the guest does."""

import time
from abc import ABC, abstractmethod

from patchwatt.guest import console
from patchwatt.guest.wires import Edges, Wire, Wires

MAX_CAPTURED_BYTES = 8 << 20
AFTERMATH_SECONDS = 1.0
"""How long a dying kernel may go on printing."""


class GuestLost(Exception):
    """The kernel died or fell silent. The message completes "The kernel ..."."""


class Link(ABC):
    """A stream whose `receive_line` raises GuestLost when the guest fails."""

    def __init__(self, wires: Wires) -> None:
        self._wires = wires
        self._received: dict[Wire, bytearray] = {wire: bytearray() for wire in ("agent", "console", "complaints")}
        self._console_checked = 0
        self._limit = 0.0

    @property
    def pid(self) -> int:
        return self._wires.pid

    @property
    def console(self) -> str:
        return self._received["console"].decode(errors="replace").replace("\r", "")

    def edges(self) -> Edges | None:
        return self._wires.edges

    def allow(self, seconds: float) -> None:
        """Set how long the agent may take over each line."""
        self._limit = seconds

    def stop(self) -> None:
        """From any thread. Whoever waits for a line gets an InfraError."""
        self._wires.stop()

    def send(self, data: bytes) -> None:
        self._wires.send(data, self._limit)

    def receive_line(self) -> bytes:
        deadline, replies = time.monotonic() + self._limit, self._received["agent"]
        while True:
            self._check_health()
            if end := replies.find(b"\n") + 1:
                line = bytes(replies[:end])
                del replies[:end]
                return line
            if not self._wires.is_open:
                raise self._reason_for_exit(self._wires.exit_status())
            if not self._read(deadline):
                self._wires.confirm_reachable()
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
        for wire, data in self._wires.receive(remaining):
            self._received[wire].extend(data)
            if len(self._received[wire]) > MAX_CAPTURED_BYTES:
                raise GuestLost(f"printed more than {MAX_CAPTURED_BYTES >> 20} MB")
        return True

    def _check_health(self) -> None:
        printed = self._received["console"]
        unchecked = printed[self._console_checked :]
        self._console_checked += unchecked.rfind(b"\n") + 1
        if console.shows_death(unchecked.decode(errors="replace")):
            deadline = time.monotonic() + AFTERMATH_SECONDS
            while self._wires.is_open and b"---[ end Kernel panic" not in printed and self._read(deadline):
                pass
            raise GuestLost("panicked")
