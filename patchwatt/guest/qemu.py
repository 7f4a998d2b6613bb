"""One QEMU process, here or on another machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from patchwatt.errors import InfraError
from patchwatt.guest.link import GuestLost, Link
from patchwatt.guest.wires import HERE, Launcher

_BAD_IMAGE = ("invalid kernel header", "without PVH ELF Note", "Cannot load x86-64 image", "Error while loading elf")
_KVM_FAILURES = ("KVM internal error", "KVM: entry failed", "kvm run failed")


@dataclass(frozen=True)
class Hypervisor:
    mode: Literal["kvm", "emulated"]
    program: str
    version: str
    cpu: str
    why_emulated: str | None
    launcher: Launcher = HERE


class Qemu(Link):
    def _check_health(self) -> None:
        # KVM's failures pause the guest and leave QEMU running.
        for line in self._complaint.splitlines():
            if any(failure in line for failure in _KVM_FAILURES):
                raise InfraError(f"KVM failed: {line}")
        super()._check_health()

    def _reason_for_exit(self, status: int | None) -> Exception:
        complaint = self._complaint[-2000:]
        if status is None:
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
    host = hypervisor.launcher.host
    files = (*(_disk_arguments(host.put(disk)) if disk else ()), "-kernel", host.put(kernel_image))

    def command_for(agent: int) -> list[str]:
        return [
            hypervisor.program,
            *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"),
            *("-name", "patchwatt,debug-threads=on"),  # By its name the vCPU's thread is found and pinned.
            *("-accel", "kvm" if hypervisor.mode == "kvm" else "tcg", "-cpu", hypervisor.cpu),
            *("-smp", "1", "-m", str(memory_mb)),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-chardev", f"socket,id=agent,fd={agent}", "-serial", "chardev:agent"),
            *(*files, "-append", command_line, *extra),
        ]

    with hypervisor.launcher.launch(command_for) as wires:
        yield Qemu(wires)


def _disk_arguments(disk: str) -> tuple[str, ...]:
    # Writes go to an overlay that QEMU has already unlinked. If the host's disk fills, they fail and do not pause it.
    file = f"file.driver=file,file.locking=off,file.filename={disk.replace(',', ',,')}"
    drive = f"if=none,id=root,driver=raw,snapshot=on,werror=report,{file}"
    return "-drive", drive, "-device", "virtio-blk-pci,drive=root"
