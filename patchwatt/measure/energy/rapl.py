"""Finding RAPL's counters: under `class/powercap`, or in the registers where that driver does not know the CPU."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patchwatt.base.host.access import Host, compiled
from patchwatt.base.host.cpus import CpuModel, cpu_model_of
from patchwatt.measure.records import NotMeasured

PACKAGE = "package"

_ROOT = "/sys/class/powercap"
_PACKAGE_NAME = re.compile(r"package-\d+(-die-\d+)?")
# The second is another view of the same packages, so it only supplies names that the first lacks.
_CONTROL_TYPES = ("intel-rapl", "intel-rapl-mmio")
_FILES = ("name", "energy_uj", "max_energy_range_uj")

_INTEL_UNIT = 0x606
_INTEL_DOMAINS = {PACKAGE: 0x611, "core": 0x639, "uncore": 0x641, "dram": 0x619}
# AMD's core counter is left out: there is one in each core, and reading it would interrupt the guest's.
_AMD_UNIT, _AMD_PACKAGE = 0xC0010299, 0xC001029B
_FEATURE_CONTROL, _SGX_ENABLED = 0x3A, 1 << 18
_ARCH_CAPABILITIES, _HAS_FILTERING_CONTROL = 0x10A, 1 << 10
_MISC_PACKAGE_CONTROLS = 0xBC
_ABOUT_FILTERING = (_FEATURE_CONTROL, _ARCH_CAPABILITIES, _MISC_PACKAGE_CONTROLS)
# Only root may read registers. This file holds those three at the same offsets, for anyone, and a reboot removes it.
_COPY = "/dev/cpu/patchwatt-msr"
_MAKE_COPY = """umask 022; from=$1 to=$2; shift 2
for at; do dd if="$from" of="$to" bs=8 count=1 skip=$at seek=$at iflag=skip_bytes oflag=seek_bytes conv=notrunc; done"""
# Intel models whose units differ, as in Linux's drivers/powercap/intel_rapl_common.c.
_SERVERS_WITH_A_FIXED_DRAM_UNIT = (0x3F, 0x4F, 0x55, 0x57, 0x6A, 0x6C, 0x85)
_ATOMS_THAT_COUNT_MICROJOULES = (0x37, 0x4A, 0x4C, 0x5A)
_TOPOLOGY = "/sys/devices/system/cpu/cpu[0-9]*/topology"


@dataclass(frozen=True)
class Counter:
    domain: str
    """`package`, or the kernel's name for another domain: `core`, `uncore`, `dram`, `psys`."""
    path: str
    wraps_at: int | None
    counts_per_joule: float = 1e6
    msr: int | None = None
    """None for a file of text."""

    def __str__(self) -> str:
        return self.path if self.msr is None else f"MSR {self.msr:#x} of {self.path}"


def find_zones(host: Host) -> list[Counter]:
    """Each domain of each package once. Raises NotMeasured unless every package is known and can be read."""
    places = (f"{_ROOT}/intel-rapl*:*", f"{_ROOT}/intel-rapl*:*/intel-rapl*:*:*")
    files = host.read(*(f"{place}/{file}" for place in places for file in _FILES))
    folders = {folder.rpartition("/")[2]: folder for folder in (path.rpartition("/")[0] for path in files)}
    names = {zone: files.get(f"{folder}/name") for zone, folder in folders.items()}
    chosen: dict[tuple[str | None, str], Counter] = {}
    for control_type in _CONTROL_TYPES:
        for zone in sorted(zone for zone in folders if zone.startswith(f"{control_type}:")):
            outer = zone.rpartition(":")[0]
            if name := names[zone]:
                if (key := (names.get(outer), name)) not in chosen and (outer == control_type or names.get(outer)):
                    chosen[key] = _counter(host, files, folders[zone], name)
            elif outer == _CONTROL_TYPES[0]:
                raise NotMeasured(
                    f"{host.locate(folders[zone])}/name cannot be read, and the zone may be a package",
                    "a container must also see /sys/devices/virtual/powercap",
                )
    if not any(counter.domain == PACKAGE for counter in chosen.values()):
        raise NotMeasured(
            f"there is no RAPL package counter under {host.locate(_ROOT)}",
            "use an Intel or AMD machine and run `sudo modprobe intel_rapl_msr` (virtual machines and most containers "
            "have none)",
        )
    return list(chosen.values())


def _counter(host: Host, files: dict[str, str | None], folder: str, name: str) -> Counter:
    domain = PACKAGE if _PACKAGE_NAME.fullmatch(name) else name
    path = host.locate(f"{folder}/energy_uj")
    if domain == PACKAGE and files.get(f"{folder}/energy_uj", "") is None:
        raise NotMeasured(
            f"no permission to read {path}",
            f"root is needed since Linux 5.10, so run as root or `sudo chmod a+r {path}`",
        )
    limit = files.get(f"{folder}/max_energy_range_uj") or ""
    return Counter(domain, path, int(limit) if re.fullmatch(r"[0-9]{1,19}", limit) else None)


def find_registers(host: Host, home: Path, sampler_cpu: int | None) -> list[Counter]:
    """Each domain of each package once. Raises NotMeasured unless every package has its counter."""
    places = _places(host)
    if not places:
        raise NotMeasured(f"{host.locate('/sys/devices/system/cpu')} does not say which packages there are")
    model = cpu_model_of(host)
    # A read interrupts the CPU that it asks, unless that is the sampler's own.
    readers: dict[tuple[str | None, ...], int] = {}
    for cpu in sorted(places, key=lambda cpu: (cpu != sampler_cpu, cpu)):
        readers.setdefault(places[cpu] if model.is_intel else places[cpu][:1], cpu)
    return [counter for cpu in readers.values() for counter in _counters(host, home, cpu, model)]


def is_filtering(host: Host, home: Path) -> bool | None:
    """Whether the CPU blurs its energy counters against the Platypus attack. None if that cannot be told."""
    model = cpu_model_of(host)
    if not model.is_intel:
        return False
    if "sgx" in model.flags:
        return True
    for device in (device_of(host, 0), host.locate(_COPY)):
        with suppress(NotMeasured):
            features, capabilities, controls = read_registers(host, home, device, *_ABOUT_FILTERING)
            if features:
                # Linux hides the flag of an SGX that it cannot use, as on Skylake. The CPU filters all the same.
                has_control = (capabilities or 0) & _HAS_FILTERING_CONTROL
                return bool(features & _SGX_ENABLED or (has_control and (controls or 0) & 1))
    return None


def share_filtering_registers(host: Host) -> None:
    """As root, lets other users tell until the next boot. `workers/measure/setup` does the same at each."""
    host.run(["sh", "-c", _MAKE_COPY, "sh", device_of(host, 0), host.locate(_COPY), *map(str, _ABOUT_FILTERING)])


def _places(host: Host) -> dict[int, tuple[str | None, ...]]:
    """The package and die of each CPU that is online."""
    files = host.read(f"{_TOPOLOGY}/physical_package_id", f"{_TOPOLOGY}/die_id")
    return {
        int(path.split("/")[-3].removeprefix("cpu")): (package, files.get(path.replace("physical_package", "die")))
        for path, package in files.items()
        if path.endswith("physical_package_id") and package is not None
    }


def _counters(host: Host, home: Path, cpu: int, model: CpuModel) -> Iterator[Counter]:
    unit_msr, domains = (_INTEL_UNIT, _INTEL_DOMAINS) if model.is_intel else (_AMD_UNIT, {PACKAGE: _AMD_PACKAGE})
    device = device_of(host, cpu)
    unit, *counts = read_registers(host, home, device, unit_msr, *domains.values())
    exponent = (unit or 0) >> 8 & 0x1F
    if not exponent or counts[0] is None:
        raise NotMeasured(f"{device} has no RAPL registers", "use an Intel or AMD machine, not a virtual one")
    for (domain, msr), count in zip(domains.items(), counts, strict=True):
        if count or domain == PACKAGE:  # A domain that the CPU lacks fails to read, or stays at 0.
            yield Counter(domain, device, 2**32, _counts_per_joule(model, domain, exponent), msr)


def _counts_per_joule(model: CpuModel, domain: str, exponent: int) -> float:
    if domain == "dram" and model.is_one_of(_SERVERS_WITH_A_FIXED_DRAM_UNIT):
        return 2.0**16
    return 1e6 / 2.0**exponent if model.is_one_of(_ATOMS_THAT_COUNT_MICROJOULES) else 2.0**exponent


def device_of(host: Host, cpu: int) -> str:
    return host.locate(f"/dev/cpu/{cpu}/msr")


def read_registers(host: Host, home: Path, device: str, *registers: int) -> list[int | None]:
    """None for one that the CPU lacks."""
    if host.run(["test", "-e", device]).status:
        raise NotMeasured(f"there is no {device}", "run `sudo modprobe msr`")
    done = host.run([host.put(compiled(home, "sampler")), "peek", device, *map(str, registers)])
    if done.status:
        raise NotMeasured(f"cannot read {done.complaint.strip()}", "root is needed")
    return [None if word == "-" else int(word) for word in done.output.split()]
