"""Which CPU runs the guest, which the sampler, and which everything else."""

from dataclasses import dataclass

from patchwatt.errors import UsageError
from patchwatt.host.access import Host
from patchwatt.host.topology import Topology, cpu_list, topology_of
from patchwatt.settings import Settings

# One each for the guest, the sampler and the rest. With fewer, the scheduler shares them out better than we can.
_CPUS_WORTH_PINNING = 3


@dataclass(frozen=True)
class Cores:
    """`Cores()` pins nothing."""

    guest: int | None = None
    siblings: frozenset[int] = frozenset()
    """The other CPUs of the guest's core, which are to stay idle."""
    sampler: int | None = None
    others: frozenset[int] = frozenset()
    """For the worker and QEMU's helper threads. Empty if nothing is pinned."""
    is_isolated: bool = False
    """Whether the kernel keeps other tasks off the guest's whole core."""


def choose_cores(host: Host, settings: Settings) -> Cores:
    return allot(topology_of(host), settings.guest_core, settings.sampler_core)


def allot(topology: Topology, guest: int | None = None, sampler: int | None = None) -> Cores:
    """`guest` and `sampler` are the user's choices, if any."""
    for key, cpu in (("guest_core", guest), ("sampler_core", sampler)):
        if cpu is not None and cpu not in topology.usable:
            raise UsageError(f"{key} is {cpu}, but the usable CPUs are: {cpu_list(topology.usable) or 'none'}.")
    if guest is None:
        guest = _guest(topology, sampler)
    if guest is None:
        return Cores(sampler=sampler)
    core = topology.threads[guest]
    if sampler in core:
        raise UsageError(f"sampler_core is {sampler}, on the guest's core (CPUs {cpu_list(core)}). Choose another.")
    rest = topology.usable - core
    if sampler is None and rest:
        sampler = _sampler(topology, guest, rest)
    ordinary = rest - topology.isolated or rest
    sampler_core = frozenset() if sampler is None else topology.threads[sampler]
    others = ordinary - sampler_core or ordinary - {sampler} or ordinary
    return Cores(guest, core - {guest}, sampler, others, core <= topology.isolated)


def _guest(topology: Topology, sampler: int | None) -> int | None:
    taken = frozenset() if sampler is None else topology.threads[sampler]
    free = [cpu for cpu in topology.usable - taken if topology.usable - topology.threads[cpu]]
    if isolated := topology.isolated.intersection(free):
        return min(
            isolated, key=lambda cpu: (cpu in topology.efficiency, not topology.threads[cpu] <= topology.isolated, cpu)
        )
    if not free or len(topology.usable) < _CPUS_WORTH_PINNING:
        return None
    # The last core, since the first takes most interrupts.
    return min(free, key=lambda cpu: (cpu in topology.efficiency, -min(topology.threads[cpu]), cpu))


def _sampler(topology: Topology, guest: int, rest: frozenset[int]) -> int:
    # A package's counter is read on one of its own CPUs. From another package, that could interrupt the guest's.
    near = {cpu for cpu in rest if topology.package[cpu] == topology.package[guest]}
    # A core's first CPU, which stays online when a kernel in native mode turns SMT off.
    return max(rest, key=lambda cpu: (cpu in near, cpu in topology.isolated, min(topology.threads[cpu]), -cpu))
