"""Which CPUs a machine has, which of them share a core, and which we may use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from patchwatt.host.access import Host

CPUS = "/sys/devices/system/cpu"

_EFFICIENCY_CPUS = "/sys/devices/cpu_atom/cpus"
_CGROUPS = "/proc/self/cgroup"


@dataclass(frozen=True)
class Topology:
    """Empty where /sys does not describe the CPUs."""

    threads: Mapping[int, frozenset[int]]
    """For each online CPU, all CPUs of its core."""
    package: Mapping[int, str | None]
    usable: frozenset[int]
    """Online and in our cpuset. Not our affinity, which leaves isolated CPUs out and which we may widen."""
    isolated: frozenset[int]
    efficiency: frozenset[int]
    """The small cores of a hybrid CPU."""


def topology_of(host: Host) -> Topology:
    siblings, packages = f"{CPUS}/cpu%s/topology/thread_siblings_list", f"{CPUS}/cpu%s/topology/physical_package_id"
    files = host.read(
        f"{CPUS}/online", f"{CPUS}/isolated", _EFFICIENCY_CPUS, _CGROUPS, siblings % "[0-9]*", packages % "[0-9]*"
    )
    online = parse_cpus(files.get(f"{CPUS}/online"))
    return Topology(
        threads={cpu: parse_cpus(files.get(siblings % cpu)) & online | {cpu} for cpu in online},
        package={cpu: files.get(packages % cpu) for cpu in online},
        usable=online & _cpuset(host, files.get(_CGROUPS) or "") or online,
        isolated=online & parse_cpus(files.get(f"{CPUS}/isolated")),
        efficiency=online & parse_cpus(files.get(_EFFICIENCY_CPUS)),
    )


def parse_cpus(text: str | None) -> frozenset[int]:
    """The kernel's notation, as in 0-2,7."""
    cpus: set[int] = set()
    for part in (text or "").split(","):
        first, _, last = part.partition("-")
        if first.isdecimal():
            cpus.update(range(int(first), int(last or first) + 1))
    return frozenset(cpus)


def cpu_list(cpus: Iterable[int]) -> str:
    ranges: list[list[int]] = []
    for cpu in sorted(cpus):
        if ranges and ranges[-1][1] == cpu - 1:
            ranges[-1][1] = cpu
        else:
            ranges.append([cpu, cpu])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def _cpuset(host: Host, cgroups: str) -> frozenset[int]:
    """That of the nearest group that has one: the controller is often on only higher up."""
    candidates: list[str] = []
    for line in cgroups.splitlines():
        _, controllers, group = line.split(":", 2)
        folders = [str(folder).rstrip("/") for folder in (PurePosixPath(group), *PurePosixPath(group).parents)]
        if "cpuset" in controllers.split(","):
            candidates += [f"/sys/fs/cgroup/cpuset{folder}/cpuset.effective_cpus" for folder in folders]
        elif not controllers:
            candidates += [f"/sys/fs/cgroup{folder}/cpuset.cpus.effective" for folder in folders]
    files = host.read(*candidates) if candidates else {}
    return parse_cpus(next(filter(None, map(files.get, candidates)), None))
