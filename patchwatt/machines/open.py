"""From the settings to the machine that measures."""

from collections.abc import Iterator
from contextlib import contextmanager

from patchwatt.guest.hypervisor import best_hypervisor
from patchwatt.guest.image import GuestImage
from patchwatt.host.access import Host
from patchwatt.host.cores import Cores
from patchwatt.host.local import LocalHost
from patchwatt.machines.machine import Machine
from patchwatt.machines.variant import Variant
from patchwatt.machines.virtual import VirtualMachine
from patchwatt.progress import Progress
from patchwatt.settings import Settings


@contextmanager
def open_host(settings: Settings) -> Iterator[Host]:
    yield LocalHost(settings.sysfs)


@contextmanager
def open_machine(
    settings: Settings, host: Host, image: GuestImage, probe: Variant, cores: Cores, progress: Progress
) -> Iterator[Machine]:
    """The kernel of `probe` tries KVM. Another machine is locked for the block; for this one, the caller has the lock."""
    yield VirtualMachine(settings, host, best_hypervisor(settings, image, probe.image), cores)
