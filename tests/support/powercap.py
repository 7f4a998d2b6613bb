"""A folder shaped like /sys/class/powercap, whose counters the test moves."""

import threading
import time
from contextlib import contextmanager

SKYLAKE_RANGE_UJ = 262_143_328_850
PACKAGE_ZONE = "intel-rapl:0"


class SimulatedPowercap:
    """Give `.sysfs` to `open_meter`, or set it as PATCHWATT_SYSFS."""

    def __init__(self, sysfs, zones=None, range_uj=SKYLAKE_RANGE_UJ, start_uj=7_000_000):
        self.sysfs = sysfs
        self.range_uj = range_uj
        self._counts_uj = {}
        for zone, name in (zones or {PACKAGE_ZONE: "package-0"}).items():
            self._add_zone(zone, name)
            self.set(zone, start_uj)

    def file(self, zone=PACKAGE_ZONE, name="energy_uj"):
        return self.sysfs / "class/powercap" / zone / name

    def set(self, zone, microjoules):
        self._counts_uj[zone] = microjoules
        draft = self.file(zone, "energy_uj.new")
        draft.write_text(f"{microjoules % self.range_uj}\n")
        draft.replace(self.file(zone))

    def use(self, joules, zone=PACKAGE_ZONE):
        self.set(zone, self._counts_uj[zone] + round(joules * 1e6))

    @contextmanager
    def drawing(self, watts, zone=PACKAGE_ZONE):
        """Inside the block, the counter rises at this power, in steps of about a millisecond as RAPL's does."""
        finished = threading.Event()
        began, first_uj = time.perf_counter(), self._counts_uj[zone]

        def rise():
            while not finished.wait(0.001):
                self.set(zone, first_uj + round(watts * 1e6 * (time.perf_counter() - began)))

        thread = threading.Thread(target=rise, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            finished.set()
            thread.join()

    def _add_zone(self, zone, name):
        """As in Linux: a subzone lies inside its zone, and the class folder links to both."""
        control_type, package, *inner = zone.split(":")
        folder = self.sysfs / "devices/virtual/powercap" / control_type / f"{control_type}:{package}"
        if inner:
            folder /= zone
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "name").write_text(f"{name}\n")
        (folder / "max_energy_range_uj").write_text(f"{self.range_uj}\n")
        link = self.file(zone).parent
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder.absolute())
