"""RAPL energy counters, as Linux shows them under `class/powercap`."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from patchwatt.errors import InfraError

PACKAGE = "package"
_PACKAGE_NAME = re.compile(r"package-\d+(-die-\d+)?")
# The second is another view of the same packages, so it only supplies names that the first lacks.
_CONTROL_TYPES = ("intel-rapl", "intel-rapl-mmio")
_TRIES_WHILE_EMPTY = 25
_SYSFS_CURE = "check that PATCHWATT_SYSFS, if set, names a copy of /sys"


@dataclass(frozen=True)
class Zone:
    domain: str
    """`package`, or the kernel's name for another domain: `core`, `uncore`, `dram`, `psys`."""
    path: Path
    wraps_at_uj: int | None

    def read_uj(self) -> int:
        value = _read_number(self.path)
        if self.wraps_at_uj is not None and value > self.wraps_at_uj:
            raise InfraError(f"{self.path} holds {value}, more than max_energy_range_uj allows: {_SYSFS_CURE}")
        return value

    def __str__(self) -> str:
        return str(self.path)


def find_zones(sysfs: Path) -> list[Zone]:
    """Each domain of each package once. Raises InfraError unless every package can be told from the other zones."""
    root = sysfs / "class/powercap"
    zones: dict[tuple[str, ...], Zone] = {}
    for control_type in _CONTROL_TYPES:
        for folder in sorted(root.glob(f"{control_type}:*")):
            if folder.name.count(":") > 1:
                continue
            try:
                name = _read_text(folder / "name")
            except InfraError:
                if control_type == _CONTROL_TYPES[0]:
                    raise  # It may be a package, and a sum without it would be too low.
                continue
            zones.setdefault((name,), _zone(folder, name))
            for inner_name, inner in _subzones(folder).items():
                zones.setdefault((name, inner_name), _zone(inner, inner_name))
    if not any(zone.domain == PACKAGE for zone in zones.values()):
        raise InfraError(
            f"there is no RAPL package counter under {root}: use an Intel or AMD machine and run "
            "`sudo modprobe intel_rapl_msr` (virtual machines and most containers have none)"
        )
    return list(zones.values())


def describe_source(sysfs: Path) -> str:
    if sysfs.resolve() == Path("/sys"):
        return "RAPL powercap"
    return f"RAPL powercap under {sysfs} (not /sys, so it may be simulated)"


def _subzones(folder: Path) -> dict[str, Path]:
    pattern = f"{folder.name}:*"
    found = {}
    for inner in sorted([*folder.glob(pattern), *folder.parent.glob(pattern)]):
        try:
            found[_read_text(inner / "name")] = inner
        except InfraError:
            continue
    return found


def _zone(folder: Path, name: str) -> Zone:
    try:
        wraps_at_uj = _read_number(folder / "max_energy_range_uj") or None
    except InfraError:
        wraps_at_uj = None  # Needed only if the counter wraps.
    return Zone(PACKAGE if _PACKAGE_NAME.fullmatch(name) else name, folder / "energy_uj", wraps_at_uj)


def _read_number(path: Path) -> int:
    for _ in range(_TRIES_WHILE_EMPTY):
        if text := _read_text(path):
            break
        time.sleep(0.002)  # Outside the real /sys, a file is empty for a moment while it is rewritten.
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise InfraError(f"{path} holds {text[:40]!r} in place of a count of microjoules: {_SYSFS_CURE}")
    return int(text)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(256).decode("ascii", "replace").strip()
    except PermissionError as error:
        raise InfraError(
            f"permission denied on {path}: root is needed since Linux 5.10, so run as root or `sudo chmod a+r {path}`"
        ) from error
    except FileNotFoundError as error:
        raise InfraError(
            f"{path} is gone: load the driver with `sudo modprobe intel_rapl_msr`; "
            "a container must also see /sys/devices/virtual/powercap"
        ) from error
    except OSError as error:
        raise InfraError(f"{path} cannot be read ({error.strerror}): see `dmesg` for the RAPL driver's word") from error
