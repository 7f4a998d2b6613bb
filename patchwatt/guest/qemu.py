"""One QEMU process, as a byte stream to the agent that fails when the guest does."""

import json
import os
import selectors
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from patchwatt.errors import InfraError
from patchwatt.guest import console
from patchwatt.guest.link import GuestLost
from patchwatt.processes import GRACE_SECONDS, child

MAX_CAPTURED_BYTES = 8 << 20
AFTERMATH_SECONDS = 1.0
"""How long a dying kernel may go on printing."""

_BAD_IMAGE = ("invalid kernel header", "without PVH ELF Note", "Cannot load x86-64 image", "Error while loading elf")
_KVM_FAILURES = (b"KVM internal error", b"KVM: entry failed", b"kvm run failed")


@dataclass(frozen=True)
class Hypervisor:
    mode: Literal["kvm", "emulated"]
    program: str
    version: str
    cpu: str
    why_emulated: str | None


class Qemu:
    """The agent is on a socket pair, the console on QEMU's standard output, its own complaints on standard error."""

    def __init__(
        self, process: subprocess.Popen[bytes], agent: socket.socket, selector: selectors.BaseSelector
    ) -> None:
        assert process.stdout and process.stderr
        self._process, self._agent, self._selector = process, agent, selector
        self._replies, self._console, self._complaints = bytearray(), bytearray(), bytearray()
        selector.register(agent, selectors.EVENT_READ, self._replies)
        selector.register(process.stdout, selectors.EVENT_READ, self._console)
        selector.register(process.stderr, selectors.EVENT_READ, self._complaints)
        self._console_checked = 0
        self._limit = 0.0

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def console(self) -> str:
        return self._console.decode(errors="replace").replace("\r", "")

    def allow(self, seconds: float) -> None:
        """Set how long the agent may take over each line."""
        self._limit = seconds
        self._agent.settimeout(seconds)

    def stop(self) -> None:
        """From any thread. Whoever waits for a line gets an InfraError."""
        self._process.kill()

    def send(self, data: bytes) -> None:
        # If the guest is gone, the next receive_line says why.
        with suppress(ConnectionError, TimeoutError):
            self._agent.sendall(data)

    def receive_line(self) -> bytes:
        deadline = time.monotonic() + self._limit
        while True:
            self._check_health()
            if end := self._replies.find(b"\n") + 1:
                line = bytes(self._replies[:end])
                del self._replies[:end]
                return line
            if not self._selector.get_map():
                raise self._reason_for_exit()
            if not self._read(deadline):
                raise GuestLost(f"gave no answer within {self._limit:g} s")

    def _read(self, deadline: float) -> bool:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            return False
        for key, _ in self._selector.select(remaining):
            try:
                data = os.read(key.fd, 65536)
            except ConnectionResetError:
                data = b""
            if not data:
                self._selector.unregister(key.fileobj)
            key.data.extend(data)
            if len(key.data) > MAX_CAPTURED_BYTES:
                raise GuestLost(f"printed more than {MAX_CAPTURED_BYTES >> 20} MB")
        return True

    def _check_health(self) -> None:
        # KVM's failures pause the guest and leave QEMU running.
        if any(failure in self._complaints for failure in _KVM_FAILURES):
            raise InfraError(f"KVM failed: {self._complaints.decode(errors='replace').splitlines()[0]}")
        unchecked = self._console[self._console_checked :]
        self._console_checked += unchecked.rfind(b"\n") + 1
        if console.shows_death(unchecked.decode(errors="replace")):
            deadline = time.monotonic() + AFTERMATH_SECONDS
            while self._selector.get_map() and b"---[ end Kernel panic" not in self._console and self._read(deadline):
                pass
            raise GuestLost("panicked")

    def _reason_for_exit(self) -> Exception:
        complaint = self._complaints.decode(errors="replace").strip()[-2000:]
        try:
            status = self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            return InfraError(f"QEMU closed its output and kept running: {complaint}")
        if status and any(sign in complaint for sign in _BAD_IMAGE):
            return GuestLost(f"was refused by the loader ({complaint.splitlines()[-1]})")
        if status or "terminating on signal" in complaint:
            return InfraError(f"QEMU ended with status {status}: {complaint or 'it gave no reason'}")
        return GuestLost("reset or powered off the machine")


@contextmanager
def start_qemu(
    hypervisor: Hypervisor,
    memory_mb: int,
    disk: Path | None,
    kernel_image: Path,
    command_line: str,
    extra: Sequence[str],
) -> Iterator[Qemu]:
    ours, theirs = socket.socketpair()
    command = [
        hypervisor.program,
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"),
        *("-accel", "kvm" if hypervisor.mode == "kvm" else "tcg", "-cpu", hypervisor.cpu),
        *("-smp", "1", "-m", str(memory_mb)),
        *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
        *("-chardev", f"socket,id=agent,fd={theirs.fileno()}", "-serial", "chardev:agent"),
        *(_disk_arguments(disk) if disk else ()),
        *("-kernel", str(kernel_image.absolute()), "-append", command_line),
        *extra,
    ]
    with (
        ours,
        theirs,
        selectors.DefaultSelector() as selector,
        child(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, pass_fds=[theirs.fileno()]) as process,
    ):
        theirs.close()
        yield Qemu(process, ours, selector)


def _disk_arguments(disk: Path) -> tuple[str, ...]:
    # JSON, because QEMU's other syntax gives commas and colons in a path a meaning.
    disk_file = {"driver": "file", "filename": str(disk.absolute()), "locking": "off"}
    root = {"driver": "raw", "node-name": "root", "read-only": True, "file": disk_file}
    return "-blockdev", json.dumps(root), "-device", "virtio-blk-pci,drive=root"
