"""The one meter: how long a window lasted, and how much energy the CPU packages used in it."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

from patchwatt.errors import InfraError
from patchwatt.measure.powercap import PACKAGE, describe_source, find_zones

# RAPL wraps after minutes at the soonest, and twenty reads a second disturb nothing.
_POLL_SECONDS = 0.05
# RAPL moves about once a millisecond. Only a window of many such ticks shows that a counter is stuck.
_STUCK_AFTER_SECONDS = 0.02


class Counter(Protocol):
    """A rising count of microjoules. Its `str` tells a user where it is read from."""

    @property
    def domain(self) -> str: ...

    @property
    def wraps_at_uj(self) -> int | None: ...

    def read_uj(self) -> int:
        """Raises InfraError with the cause and the cure."""


@dataclass(frozen=True)
class Reading:
    seconds: float
    joules: float | None
    """The sum of the CPU packages."""
    source: str | None
    """Where the joules came from."""
    missing: str | None
    """Why there are no joules."""
    domains: dict[str, float] = field(default_factory=dict)
    """Joules of the other domains that could be read. They overlap the packages, so they are never added up."""


class _Tally:
    """One counter's energy over one window."""

    def __init__(self, counter: Counter) -> None:
        self.counter = counter
        self.total_uj = 0
        self.problem: str | None = None
        self._last_uj: int | None = None

    def update(self) -> None:
        if self.problem:
            return
        try:
            now = self.counter.read_uj()
        except InfraError as error:
            self.problem = str(error)
            return
        step = 0 if self._last_uj is None else now - self._last_uj
        if step < 0:
            if self.counter.wraps_at_uj is None:
                self.problem = f"{self.counter} wrapped and its range is unknown: make max_energy_range_uj readable"
                return
            step += self.counter.wraps_at_uj
        self.total_uj += step
        self._last_uj = now

    def why_missing(self, seconds: float) -> str | None:
        if self.problem or self.total_uj:
            return self.problem
        if seconds < _STUCK_AFTER_SECONDS:
            return f"{seconds * 1000:.2f} ms is too short for the energy counter to tick: measure a longer run"
        return (
            f"the counter {self.counter} did not move in {seconds:.2f} s: "
            "measure on bare metal, and check that the firmware has RAPL turned on"
        )


class Meter:
    """Measures one window at a time, as often as needed. Use it in `with` where an error may skip `stop`."""

    def __init__(
        self,
        counters: Sequence[Counter],
        source: str | None,
        missing: str | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.source = source
        self.missing = missing
        # Packages are read last at the start and first at the end, nearest to the window's edges.
        self._counters = sorted(counters, key=lambda counter: counter.domain != PACKAGE)
        self._clock = clock
        self._tallies: list[_Tally] = []
        self._started: float | None = None
        self._reading = threading.Lock()
        self._finished = threading.Event()
        self._poller: threading.Thread | None = None

    def start(self) -> None:
        """Opens a window, and forgets one that was never stopped."""
        self.close()
        self._tallies = [_Tally(counter) for counter in self._counters]
        with self._reading:
            if self._tallies:
                self._finished.clear()
                self._poller = threading.Thread(target=self._poll, name="energy-poller", daemon=True)
                self._poller.start()
            for tally in reversed(self._tallies):
                tally.update()
            self._started = self._clock()

    def stop(self) -> Reading:
        ended = self._clock()
        if self._started is None:
            raise RuntimeError("the meter was not started")
        seconds = ended - self._started
        with self._reading:
            self._update_all()
            self._finished.set()
        self.close()
        joules, problems = self._sum_by_domain(seconds)
        package = joules.pop(PACKAGE, None)
        if package is None:
            return Reading(seconds, None, None, problems.get(PACKAGE, self.missing), joules)
        return Reading(seconds, package, self.source, None, joules)

    def close(self) -> None:
        self._started = None
        self._finished.set()
        if self._poller:
            self._poller.join()
            self._poller = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _poll(self) -> None:
        while not self._finished.wait(_POLL_SECONDS):
            with self._reading:
                if not self._finished.is_set():  # A poll that waited for `stop` would count past the window.
                    self._update_all()

    def _update_all(self) -> None:
        for tally in self._tallies:
            tally.update()

    def _sum_by_domain(self, seconds: float) -> tuple[dict[str, float], dict[str, str]]:
        """A domain has joules only if all of its counters worked: the sum of some sockets would be too low."""
        totals: dict[str, int] = {}
        problems: dict[str, str] = {}
        for tally in self._tallies:
            domain = tally.counter.domain
            totals[domain] = totals.get(domain, 0) + tally.total_uj
            if problem := tally.why_missing(seconds):
                problems.setdefault(domain, problem)
        return {domain: total / 1e6 for domain, total in totals.items() if domain not in problems}, problems


def open_meter(sysfs: Path) -> Meter:
    """Always gives a meter: without RAPL it takes time alone, and its readings say why."""
    try:
        return Meter(find_zones(sysfs), describe_source(sysfs))
    except InfraError as error:
        return Meter((), None, missing=str(error))
