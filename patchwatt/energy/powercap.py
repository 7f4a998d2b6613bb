"""RAPL energy counters, as Linux shows them under `class/powercap`."""

import re

from patchwatt.energy.counter import PACKAGE, Counter, NotMeasured
from patchwatt.host.access import Host

_ROOT = "/sys/class/powercap"
_PACKAGE_NAME = re.compile(r"package-\d+(-die-\d+)?")
# The second is another view of the same packages, so it only supplies names that the first lacks.
_CONTROL_TYPES = ("intel-rapl", "intel-rapl-mmio")
_FILES = ("name", "energy_uj", "max_energy_range_uj")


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
                    f"{host.locate(folders[zone])}/name cannot be read, and the zone may be a package: "
                    "a container must also see /sys/devices/virtual/powercap"
                )
    if not any(counter.domain == PACKAGE for counter in chosen.values()):
        raise NotMeasured(
            f"there is no RAPL package counter under {host.locate(_ROOT)}: use an Intel or AMD machine and run "
            "`sudo modprobe intel_rapl_msr` (virtual machines and most containers have none)"
        )
    return list(chosen.values())


def _counter(host: Host, files: dict[str, str | None], folder: str, name: str) -> Counter:
    domain = PACKAGE if _PACKAGE_NAME.fullmatch(name) else name
    path = host.locate(f"{folder}/energy_uj")
    if domain == PACKAGE and files.get(f"{folder}/energy_uj", "") is None:
        raise NotMeasured(
            f"no permission to read {path}: root is needed since Linux 5.10, so run as root or `sudo chmod a+r {path}`"
        )
    limit = files.get(f"{folder}/max_energy_range_uj") or ""
    return Counter(domain, path, int(limit) if re.fullmatch(r"[0-9]{1,19}", limit) else None)
