"""One QEMU process, here or on another machine."""

import base64
import gzip
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from patchwatt.base.errors import InfraError
from patchwatt.guest.link import HERE, GuestLost, Launcher, Link
from patchwatt.guest.mitigations.judgement import Evidence

_BAD_IMAGE = ("invalid kernel header", "without PVH ELF Note", "Cannot load x86-64 image", "Error while loading elf")
_KVM_FAILURES = ("KVM internal error", "KVM: entry failed", "kvm run failed")
_CLUSTER_BITS = 16
# Makes the overlay beside the disk, $0. It has lost its name before QEMU starts and so cannot be left behind.
_WITH_OVERLAY = """file=$(mktemp "${{0%/*}}/.overlay-XXXXXX"); exec {fd}<>"$file"; rm "$file"
echo {content} | base64 -d | gzip -d >&{fd}; exec "$@"
"""


@dataclass(frozen=True)
class Hypervisor:
    mode: Literal["kvm", "emulated"]
    program: str
    version: str
    cpu: str
    why_emulated: str | None
    launcher: Launcher = HERE
    host_cpu: Evidence | None = field(default=None, compare=False)

    def words_to_match_host(self, options: str = "") -> list[str]:
        return self.host_cpu.words_to_match(options) if self.host_cpu else []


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
    disk: Path,
    kernel_image: Path,
    command_line: str,
    extra: Sequence[str],
) -> Iterator[Qemu]:
    host = hypervisor.launcher.host
    disk_there, kernel_there = host.put(disk), host.put(kernel_image)
    is_kvm = hypervisor.mode == "kvm"
    # Under any hypervisor, Linux assumes vulnerabilities that the emulated model does not have.
    cpu = hypervisor.cpu if is_kvm else f"{hypervisor.cpu},-hypervisor"

    def command_for(agent: int) -> list[str]:
        overlay = (8 if agent == 9 else 9) if is_kvm else None
        return [
            *((*_with_overlay(overlay, disk.stat().st_size), disk_there) if overlay else ()),
            hypervisor.program,
            *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"),
            *("-name", "patchwatt,debug-threads=on"),  # By its name the vCPU's thread is found and pinned.
            *("-accel", "kvm" if is_kvm else "tcg", "-cpu", cpu),
            *("-smp", "1", "-m", str(memory_mb)),
            *("-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"),
            *("-chardev", f"socket,id=agent,fd={agent}", "-serial", "chardev:agent"),
            *_disk_arguments(disk_there, overlay),
            *("-kernel", kernel_there, "-append", command_line, *extra),
        ]

    with hypervisor.launcher.launch(command_for) as wires:
        yield Qemu(wires)


def _disk_arguments(disk: str, overlay: int | None) -> tuple[str, ...]:
    """Writes go to an overlay. QEMU's own ignores flushes, so a guest whose times count gets ours, by descriptor."""
    base = ("driver=raw", "file.driver=file", "file.locking=off", f"file.filename={disk.replace(',', ',,')}")
    drive = [*base, "snapshot=on"]
    if overlay:
        drive = ["driver=qcow2", f"file.filename=/proc/self/fd/{overlay}", "file.locking=off", "cache=none"]
        drive += [f"backing.{option}" for option in (*base, "cache.direct=off")]
    # If the host's disk fills, writes fail and do not pause the guest.
    return "-drive", ",".join(["if=none,id=root,werror=report", *drive]), "-device", "virtio-blk-pci,drive=root"


def _with_overlay(fd: int, size: int) -> tuple[str, ...]:
    """An empty qcow2 is four clusters, which spares the measuring machine qemu-img and its package."""
    cluster, mapped_by_an_entry = 1 << _CLUSTER_BITS, 1 << (2 * _CLUSTER_BITS - 3)
    entries = size // mapped_by_an_entry + 1
    header = struct.pack(">4sI12xIQ4xIQQI", b"QFI\xfb", 2, _CLUSTER_BITS, size, entries, 3 * cluster, cluster, 1)
    refcount_table, refcounts, mappings = struct.pack(">Q", 2 * cluster), b"\0\1" * 4, b""
    image = b"".join(part.ljust(cluster, b"\0") for part in (header, refcount_table, refcounts, mappings))
    return "sh", "-ec", _WITH_OVERLAY.format(fd=fd, content=base64.b64encode(gzip.compress(image)).decode())
