"""What a result records of the machine that measured it."""

from dataclasses import dataclass

from patchwatt.host import state
from patchwatt.host.access import Host
from patchwatt.host.cores import Cores, allot
from patchwatt.host.cpu_model import cpu_model_of
from patchwatt.host.topology import topology_of


@dataclass(frozen=True)
class HostFacts:
    kernel: str
    cpu: str
    microcode: str | None
    untuned: tuple[str, ...]
    """Labels that stay the same from run to run, so they can be part of a setting."""


def facts_of(host: Host, cores: Cores | None = None) -> HostFacts:
    cpu, topology = cpu_model_of(host), topology_of(host)
    unsteady = sorted(set(state.governors(host).values()) - {state.STEADY_GOVERNOR})
    labels = {
        "virtual machine": cpu.is_virtual,
        "on battery": state.is_on_battery(host),
        "hybrid cores": topology.efficiency,
        "no isolated core": not (cores or allot(topology)).is_isolated,
        f"governor {'/'.join(unsteady)}": unsteady,
        "turbo on": state.is_turbo_on(host),
        "swap on": state.swap_areas(host),
    }
    return HostFacts(
        kernel=state.text_of(host, "/proc/sys/kernel/osrelease") or "unknown",
        cpu=cpu.name,
        microcode=cpu.microcode,
        untuned=tuple(label for label, applies in labels.items() if applies),
    )
