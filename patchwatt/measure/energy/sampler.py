"""Our end of workers/measure/sampler.c, which reads the counters on the measuring machine."""

import errno
import io
import os
from array import array
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from patchwatt.base.errors import InfraError
from patchwatt.base.host.access import Host, Process
from patchwatt.measure.energy.rapl import PACKAGE, Counter
from patchwatt.measure.records import NotMeasured

# RAPL moves about once a millisecond. Only a window of many such ticks shows that a counter is stuck.
_STUCK_AFTER_SECONDS = 0.02
_TRACE_SECONDS, _LONGEST_PERIOD_SECONDS, _MOST_WATTS = 0.001, 1, 4000
_CHECK_SYSFS = "check that PATCHWATT_SYSFS, if set, names a copy of /sys"
_FAULTS = {
    -1: f"is empty: {_CHECK_SYSFS}",
    -2: f"holds no count of microjoules: {_CHECK_SYSFS}",
    -3: f"holds more than max_energy_range_uj allows: {_CHECK_SYSFS}",
    -4: "wrapped and its range is unknown: make max_energy_range_uj readable",
    -5: "jumped back, as it does after a suspend: keep the machine awake",
    -6: "was not being read when the window began or ended",
    errno.EACCES: "may not be read: root is needed since Linux 5.10",
    errno.ENOENT: "is gone: load its driver with `sudo modprobe intel_rapl_msr` or `sudo modprobe msr`",
}


@dataclass(frozen=True)
class Window:
    seconds: float
    joules: dict[str, float]
    absent: dict[str, str]
    """By domain. One failing counter is enough, because the sum of the other sockets would be too low."""
    asleep: tuple[str, ...] = ()
    """Those of them that only did not move, as is usual for a desktop's `uncore` (its graphics) and `psys`."""
    trace: Sequence[float] = ()
    reads: int = 0
    jitter_seconds: float = 0
    """How far the time between two reads was from the period, on average."""
    longest_gap_seconds: float = 0


class Sampler:
    """If its process dies, that window raises NotMeasured and the next gets a new process."""

    def __init__(
        self,
        host: Host,
        program: Path,
        counters: Sequence[Counter],
        cpu: int | None,
        with_trace: bool = False,
        relayed_pid: int = 0,
    ) -> None:
        self._host, self._with_trace = host, with_trace
        self._counters = sorted(counters, key=lambda counter: counter.domain != PACKAGE)
        packages = sum(counter.domain == PACKAGE for counter in counters)
        period = _TRACE_SECONDS if with_trace else _period_that_sees_each_wrap(counters)
        words = [host.put(program), -1 if cpu is None else cpu, round(period * 1e9), relayed_pid, packages]
        for counter in self._counters:
            words += [counter.path, counter.msr or 0, counter.wraps_at or 0, str(counter.counts_per_joule)]
        self._command = [str(word) for word in words]
        self._held = ExitStack()
        self._process: Process | None = None

    def open(self) -> None:
        if self._process is None:
            self._process = self._held.enter_context(self._host.spawn(self._command))
            self._answers = io.BufferedReader(cast("io.RawIOBase", self._process.stdout))
            if not self._answers.readline():
                complaint = self._process.stderr.read().decode(errors="replace").strip()
                self.close()
                raise InfraError(f"The energy sampler did not start on {self._host.name}: {complaint}")

    def close(self) -> None:
        self._process = None
        self._held.close()

    def start(self) -> None:
        self.open()
        with suppress(NotMeasured):  # `stop` says so.
            self._ask("start")

    def stop(self, edges: tuple[int, int] | None = None) -> Window:
        first, last = edges or (0, 0)
        words = self._ask(f"stop {first} {last} {self._with_trace:d}").split()
        nanoseconds, reads, jitter, longest_gap, trace_length = map(int, words[:5])
        trace = array("f")
        try:
            trace.fromfile(self._answers, trace_length)
        except (EOFError, ValueError):
            raise self._lost() from None
        sums: dict[str, float] = {}
        absent: dict[str, str] = {}
        faulty = {PACKAGE}
        for counter, joules, fault in zip(self._counters, words[5::2], words[6::2], strict=True):
            sums[counter.domain] = sums.get(counter.domain, 0) + float(joules)
            faulty |= {counter.domain} if int(fault) else set()
            if int(fault) or not float(joules):
                absent.setdefault(counter.domain, _why_absent(counter, int(fault), nanoseconds / 1e9))
        complete = {domain: joules for domain, joules in sums.items() if domain not in absent}
        asleep = tuple(domain for domain in absent if domain not in faulty)
        return Window(nanoseconds / 1e9, complete, absent, asleep, trace, reads, jitter / 1e9, longest_gap / 1e9)

    def _ask(self, request: str) -> bytes:
        with suppress(OSError):
            if self._process:
                self._process.stdin.write(f"{request}\n".encode())
                if (line := self._answers.readline()).endswith(b"\n"):
                    return line
        raise self._lost()

    def _lost(self) -> NotMeasured:
        self.close()
        return NotMeasured("the energy sampler ended during the run")


def _period_that_sees_each_wrap(counters: Sequence[Counter]) -> float:
    """Each read wakes a core and interrupts another, and that energy would count as the run's."""
    wraps = [each.wraps_at / each.counts_per_joule / _MOST_WATTS for each in counters if each.wraps_at]
    return max(_TRACE_SECONDS, min([_LONGEST_PERIOD_SECONDS, *wraps]))


def _why_absent(counter: Counter, fault: int, seconds: float) -> str:
    if fault:
        return f"{counter} {_FAULTS.get(fault) or f'cannot be read ({os.strerror(fault)}): see `dmesg`'}"
    if seconds < _STUCK_AFTER_SECONDS:
        return f"{seconds * 1000:.2f} ms is too short for the energy counter to tick: measure a longer run"
    if counter.domain != PACKAGE:
        return f"{counter} did not move, so that part is asleep or not metered"
    return (
        f"the counter {counter} did not move in {seconds:.2f} s: "
        "measure on bare metal, and check that the firmware has RAPL turned on"
    )
