"""Simulated RAPL: a powercap tree and MSR devices, whose counters the test moves."""

import ctypes
import os
import select
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

from patchwatt.guest.guest import Guest
from patchwatt.guest.protocol import do_nothing

SKYLAKE_RANGE_UJ = 262_143_328_850
PACKAGE_ZONE = "intel-rapl:0"
IN_CLOSE_NOWRITE = 0x10


@dataclass
class Draw:
    watts: float
    """May be changed at any time."""
    joules: float = 0
    """Watts times time so far. After the block it is what the counter gained, however late the thread ran."""


class SimulatedRapl:
    """Give `.sysfs` to `LocalHost`, or set it as PATCHWATT_SYSFS. `zone` says which counter; the first by default."""

    @contextmanager
    def drawing(self, watts, zone=None):
        """Inside the block, the counter rises at this power, in steps of about a millisecond as RAPL's does."""
        finished, draw = threading.Event(), Draw(watts)

        def rise(last):
            is_over = False
            while not is_over:
                is_over = finished.wait(0.001)
                joules = draw.watts * (-last + (last := time.perf_counter()))
                self.use(joules, zone)
                draw.joules += joules

        thread = threading.Thread(target=rise, args=(time.perf_counter(),), daemon=True)
        thread.start()
        try:
            yield draw
        finally:
            finished.set()
            thread.join()

    def use(self, joules, zone=None):
        """With a small range, it waits for the sampler before it would hide a wrap. So a busy machine loses none."""
        zone = zone or next(iter(self.joules))
        while joules > 0:
            if self._unseen.get(zone, 0) >= self.range_joules / 2:
                self.await_read(zone)
            step = min(joules, self.range_joules / 4)
            self.joules[zone] += step
            self._unseen[zone] = self._unseen.get(zone, 0) + step
            self._store(zone)
            joules -= step

    def await_read(self, zone=None):
        """Returns when a running sampler has recorded the counter as it is now."""
        zone = zone or next(iter(self.joules))
        libc = ctypes.CDLL(None)
        watcher = libc.inotify_init()
        try:
            assert libc.inotify_add_watch(watcher, bytes(self.file(zone)), IN_CLOSE_NOWRITE) >= 0
            for _ in range(2 + len(self.joules)):  # Several counters may share a file, and one read may be under way.
                assert select.select([watcher], [], [], 30)[0], "nothing reads the counter"
                os.read(watcher, 4096)
        finally:
            os.close(watcher)
        self._unseen[zone] = 0

    def charge_runs(self, monkeypatch, joules_per_work):
        """Each run in this process uses exactly `work * joules_per_work(guest)` joules, whatever time it takes."""
        run = Guest.run

        def charged(guest, benchmark, work, on_start=do_nothing, on_end=do_nothing):
            def end():
                self.use(work * joules_per_work(guest))
                self._unseen.clear()
                on_end()

            return run(guest, benchmark, work, on_start, end)

        monkeypatch.setattr(Guest, "run", charged)
        trust_the_meter(monkeypatch)


def trust_the_meter(monkeypatch):
    """A counter that moves only in runs would fail the self-test."""
    monkeypatch.setattr("patchwatt.measure.testbed.why_energy_is_distrusted", lambda *_: None)


class SimulatedPowercap(SimulatedRapl):
    def __init__(self, sysfs, zones=None, range_uj=SKYLAKE_RANGE_UJ, start_uj=7_000_000):
        self.sysfs, self.range_uj, self.range_joules = sysfs, range_uj, range_uj / 1e6
        self.joules, self._unseen = {}, {}
        for zone, name in (zones or {PACKAGE_ZONE: "package-0"}).items():
            self._add_zone(zone, name)
            self.set(zone, start_uj)

    def file(self, zone=PACKAGE_ZONE, name="energy_uj"):
        return self.sysfs / "class/powercap" / zone / name

    def set(self, zone, microjoules):
        self.joules[zone] = microjoules / 1e6
        self._store(zone)

    def _store(self, zone):
        draft = self.file(zone, "energy_uj.new")
        draft.write_text(f"{round(self.joules[zone] * 1e6) % self.range_uj}\n")
        draft.replace(self.file(zone))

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


def register_file(path, values):
    """Like /dev/cpu/N/msr, for registers that are at least eight apart."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for register, value in values.items():
            os.pwrite(file.fileno(), value.to_bytes(8, "little"), register)


def write_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")


def cpuinfo(vendor="GenuineIntel", model=0x5E, flags="fpu msr"):
    family = 6 if vendor == "GenuineIntel" else 25
    return f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: X\nflags\t\t: {flags}"


class SimulatedMsrs(SimulatedRapl):
    """Folders `sys`, `proc` and `dev`, with two CPUs a socket. A zone is a socket and a register's number.

    In a plain file, registers less than eight apart overlap, as AMD's do. But the bytes that count are apart: the
    second of the unit's register, and the first four of the package's. So only those are written.
    """

    def __init__(self, root, vendor="GenuineIntel", sockets=1, exponent=14, others=(), **cpu):
        self.root, self.sysfs, self.exponent, self.range_joules = root, root / "sys", exponent, 2.0 ** (32 - exponent)
        unit, package = (0x606, 0x611) if vendor == "GenuineIntel" else (0xC0010299, 0xC001029B)
        self.registers, self._unseen = {unit + 1: bytes([exponent])}, {}
        # Just before a wrap.
        self.joules = {(each, msr): self.range_joules - 0.5 for each in range(sockets) for msr in (package, *others)}
        write_files(root, {"proc/cpuinfo": cpuinfo(vendor, **cpu)})
        for number in range(2 * sockets):
            write_files(root, {f"sys/devices/system/cpu/cpu{number}/topology/physical_package_id": number // 2})
            (root / f"dev/cpu/{number}").mkdir(parents=True)
            (root / f"dev/cpu/{number}/msr").symlink_to(self.file((number // 2, package)))
        self.set_registers({})

    def file(self, zone):
        return self.root / f"socket{zone[0]}"

    def set_registers(self, values):
        self.registers |= {msr: value.to_bytes(8, "little") for msr, value in values.items()}
        for zone in self.joules:
            self._store(zone)

    def _store(self, zone):
        counts = {
            msr: (round(joules * 2**self.exponent) % 2**32).to_bytes(4, "little")
            for (socket, msr), joules in self.joules.items()
            if socket == zone[0]
        }
        draft = self.file(zone).with_suffix(".new")
        with draft.open("wb") as file:
            for offset, data in (self.registers | counts).items():
                os.pwrite(file.fileno(), data, offset)
            file.truncate(max(*self.registers, *counts) + 0x100)
        draft.replace(self.file(zone))
