"""The package's temperature, and waiting for it to fall. A warm CPU draws more power for the same work."""

import time
from collections.abc import Callable, Sequence

from patchwatt.host.access import Host
from patchwatt.host.state import by_folder

NEAR_CELSIUS = 3
POLL_SECONDS = 0.25
# Sensors count whole degrees, so it takes a while to see that the fall is over.
LEVEL_POLLS = 12

_AMD_DRIVERS = ("k10temp", "zenpower")


def package_sensors(host: Host) -> list[str]:
    sensors = []
    for folder, files in by_folder(host, "/sys/class/hwmon/hwmon*", "name", "temp*_label").items():
        if files.get("name") in _AMD_DRIVERS:
            labels = [name for name, label in files.items() if label == "Tdie"] or ["temp1_label"]
        else:
            labels = [name for name, label in files.items() if label.startswith("Package id")]
        sensors += [f"{folder}/{name.replace('_label', '_input')}" for name in labels]
    if sensors:
        return sensors
    zones = by_folder(host, "/sys/class/thermal/thermal_zone*", "type")
    return [f"{zone}/temp" for zone, files in zones.items() if files["type"] == "x86_pkg_temp"]


def hottest(host: Host, sensors: Sequence[str]) -> float | None:
    """In degrees Celsius."""
    texts = host.read(*sensors).values() if sensors else ()
    return max((int(text) / 1000 for text in texts if text), default=None)


def has_levelled(readings: Sequence[float]) -> bool:
    return len(readings) > LEVEL_POLLS and min(readings[-LEVEL_POLLS:]) > min(readings[:-LEVEL_POLLS]) - 1


class Cooling:
    """The idle temperature is where the fall last ended: we may start on a machine that a build has warmed."""

    def __init__(self, host: Host, sleep: Callable[[float], None] = time.sleep) -> None:
        self._host, self._sleep = host, sleep
        self._idle: float | None = None

    def wait(self, limit_seconds: float) -> bool:
        """False if the package was still cooling at the limit. Without a sensor it returns at once."""
        sensors = package_sensors(self._host)  # Each boot in native mode numbers them anew.
        readings: list[float] = []
        while (celsius := hottest(self._host, sensors)) is not None:
            readings.append(celsius)
            if self._idle is not None and celsius <= self._idle + NEAR_CELSIUS:
                self._idle = min(self._idle, celsius)
                break
            if has_levelled(readings):
                self._idle = celsius
                break
            if len(readings) * POLL_SECONDS > limit_seconds:
                return False
            self._sleep(POLL_SECONDS)
        return True
