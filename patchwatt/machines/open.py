"""From the settings to the machine that measures."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from patchwatt.guest.hypervisor import best_hypervisor
from patchwatt.guest.image import GuestImage
from patchwatt.host.access import Host
from patchwatt.host.cores import Cores
from patchwatt.host.local import LocalHost
from patchwatt.host.ssh import SshHost
from patchwatt.machines.claim import claimed
from patchwatt.machines.consent import require_consent, require_rebootable
from patchwatt.machines.machine import Machine
from patchwatt.machines.native import NativeMachine
from patchwatt.machines.relay import RelayLauncher
from patchwatt.machines.variant import Variant
from patchwatt.machines.virtual import VirtualMachine
from patchwatt.progress import Progress
from patchwatt.settings import Settings


@contextmanager
def open_host(settings: Settings) -> Iterator[Host]:
    if not settings.ssh:
        yield LocalHost(settings.sysfs)
        return
    with closing(SshHost(settings)) as host:
        yield host


@contextmanager
def open_machine(
    settings: Settings, host: Host, image: GuestImage, probe: Variant, cores: Cores, progress: Progress
) -> Iterator[Machine]:
    """The kernel of `probe` tries KVM. Another machine is locked for the block; this one's lock is the caller's."""
    if settings.mode == "native":
        require_consent(settings)
    if not isinstance(host, SshHost):
        with _kept_to(cores.others):
            yield VirtualMachine(settings, host, best_hypervisor(settings, image, probe.image), cores)
    elif settings.mode == "native":
        require_rebootable(host)
        with NativeMachine(settings, host, image, cores, progress) as machine:
            yield machine
    else:
        with claimed(host, settings, progress):
            launcher = RelayLauncher(host, settings.home, cores.others)
            yield VirtualMachine(settings, host, best_hypervisor(settings, image, probe.image, launcher), cores)


@contextmanager
def _kept_to(cpus: frozenset[int]) -> Iterator[None]:
    """This thread and what it starts. Without isolation, nothing else keeps them off the guest's core."""
    usual = os.sched_getaffinity(0)
    os.sched_setaffinity(0, usual & cpus or usual)
    try:
        yield
    finally:
        os.sched_setaffinity(0, usual)
