"""The switches and circumstances of a machine that bear on a measurement."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from patchwatt.host.access import Host
from patchwatt.host.topology import CPUS

STEADY_GOVERNOR = "performance"
NMI_WATCHDOG = "/proc/sys/kernel/nmi_watchdog"
TURBO_OFF = {f"{CPUS}/intel_pstate/no_turbo": "1", f"{CPUS}/cpufreq/boost": "0"}


def text_of(host: Host, path: str) -> str | None:
    return host.read(path).get(path)


def by_folder(host: Host, folders: str, *names: str) -> dict[str, dict[str, str]]:
    """The readable files of these names in each folder that matches."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for path, text in host.read(*(f"{folders}/{name}" for name in names)).items():
        if text is not None:
            found[str(PurePosixPath(path).parent)][PurePosixPath(path).name] = text
    return found


def governors(host: Host) -> dict[str, str]:
    """By file. That of an offline CPU cannot be read."""
    return {path: name for path, name in host.read(f"{CPUS}/cpufreq/policy*/scaling_governor").items() if name}


def is_turbo_on(host: Host) -> bool | None:
    switches = [value != TURBO_OFF[path] for path, value in host.read(*TURBO_OFF).items() if value]
    return all(switches) if switches else None


def swap_areas(host: Host) -> dict[str, str]:
    """The priority of each."""
    rows = [line.split() for line in (text_of(host, "/proc/swaps") or "").splitlines()[1:]]
    return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[0]): row[-1] for row in rows}


def is_on_battery(host: Host) -> bool | None:
    """None without one. That of a mouse does not count."""
    supplies = by_folder(host, "/sys/class/power_supply/*", "type", "scope", "status").values()
    batteries = [each for each in supplies if each.get("type") == "Battery" and each.get("scope") != "Device"]
    return any(each.get("status") == "Discharging" for each in batteries) if batteries else None
