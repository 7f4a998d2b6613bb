"""A machine that boots each variant in QEMU, with the virtual CPU alone on its core."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from patchwatt.errors import InfraError
from patchwatt.guest.boot import KEEP_LOCKS, boot
from patchwatt.guest.qemu import Hypervisor
from patchwatt.host.access import Host
from patchwatt.host.cores import Cores
from patchwatt.machines.machine import Boot, Mode
from patchwatt.machines.variant import Variant
from patchwatt.settings import Settings

_VCPU_THREAD = re.compile(r"/task/(\d+)/comm:(?:CPU 0|ALL CPUs)/")


class VirtualMachine:
    def __init__(self, settings: Settings, host: Host, hypervisor: Hypervisor, cores: Cores) -> None:
        self._settings, self._host, self._hypervisor, self._cores = settings, host, hypervisor, cores
        self.mode: Mode = hypervisor.mode
        self.why_emulated = hypervisor.why_emulated
        self.qemu_version = hypervisor.version
        self.guest_cpu = hypervisor.cpu
        self.guest_memory_mb = settings.guest_memory_mb
        self.guest_options = " ".join([KEEP_LOCKS, *hypervisor.words_to_match_host()])

    @contextmanager
    def boot(self, variant: Variant) -> Iterator[Boot]:
        with boot(self._settings, self._hypervisor, variant.root, variant.image, variant.options) as guest:
            if self._cores.guest is not None:
                self._pin(guest.link.pid)
            yield Boot(guest, self._host, guest.link.pid)

    def _pin(self, pid: int) -> None:
        """Threads that QEMU starts later come from its main thread, and stay with the others."""
        names = self._host.run(["sh", "-c", f"grep -H . /proc/{pid}/task/*/comm"]).output
        vcpu = _VCPU_THREAD.search(names)
        if vcpu is None:
            raise InfraError(f"Cannot pin the guest: QEMU (process {pid}) has no thread named after its CPU.")
        if others := ",".join(map(str, sorted(self._cores.others))):
            self._taskset("-apc", others, str(pid))
        self._taskset("-pc", str(self._cores.guest), vcpu[1])

    def _taskset(self, flags: str, cpus: str, task: str) -> None:
        done = self._host.run(["taskset", flags, cpus, task])
        if done.status:
            raise InfraError(f"Cannot pin QEMU to CPU {cpus} of {self._host.name}: {done.complaint.strip()}")
