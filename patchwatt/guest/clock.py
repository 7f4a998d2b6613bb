"""Keeping the guest's clock right.

An emulated kernel calibrates its TSC against a timer, which fails on a busy host. It then falls back to counting ticks,
and the same benchmark runs up to four times faster or slower. So it is told the rate, which is the host's own.
"""

import ctypes
import mmap
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from patchwatt.base.errors import InfraError

# "tsc-early" is the same counter during the kernel's first second.
_GOOD_SOURCES = {"emulated": ("tsc", "tsc-early"), "kvm": ("tsc", "tsc-early", "kvm-clock")}
_CHOOSES_A_CLOCK = re.compile(r"(?:^|\s)(?:clocksource=\S+|notsc|tsc=unstable)(?:\s|$)")

_READ_TSC = bytes.fromhex("0f31 48c1e220 4809d0 c3")  # rdtsc; shl $32,%rdx; or %rdx,%rax; ret
_INTERVAL_SECONDS = 0.01


def clock_options(mode: str, options: str, tsc_khz: Callable[[], int]) -> list[str]:
    if mode != "emulated":
        return []
    rate = f"tsc_early_khz={tsc_khz()}"
    return [rate] if _CHOOSES_A_CLOCK.search(options) else ["tsc=reliable", rate]


def is_trusted(clock_source: str, mode: str, options: str) -> bool:
    return clock_source in _GOOD_SOURCES[mode] or _CHOOSES_A_CLOCK.search(options) is not None


@cache
def host_tsc_khz() -> int:
    """To the nearest MHz. Measured, because "cpu MHz" in /proc/cpuinfo follows the governor."""
    try:
        mhz = _measure_mhz()
    except PermissionError:  # A security policy forbids executable memory.
        mhz = mhz_from_bogomips(Path("/proc/cpuinfo").read_text())
    return round(mhz) * 1000


def mhz_from_bogomips(cpuinfo: str) -> float:
    """On x86 the kernel derives BogoMIPS from the TSC: two to the MHz."""
    found = re.search(r"^bogomips\s*: ([\d.]+)", cpuinfo, re.MULTILINE)
    if found is None:
        raise InfraError("Cannot find this machine's TSC rate, which an emulated guest needs.")
    return float(found[1]) / 2


def _measure_mhz() -> float:
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC) as page:
        page.write(_READ_TSC)
        read_tsc = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        first_ns, first_ticks = _simultaneous_reading(read_tsc)
        time.sleep(_INTERVAL_SECONDS)
        last_ns, last_ticks = _simultaneous_reading(read_tsc)
    return 1000 * (last_ticks - first_ticks) / (last_ns - first_ns)


def _simultaneous_reading(read_tsc: Callable[[], int]) -> tuple[int, int]:
    """Of many tries, the one that the scheduler disturbed least."""
    tries = [(read_tsc(), time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW), read_tsc()) for _ in range(100)]
    before, nanoseconds, after = min(tries, key=lambda reading: abs(reading[2] - reading[0]))
    return nanoseconds, (before + after) // 2
