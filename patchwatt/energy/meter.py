"""The one meter: how long a window lasted, and how much energy the CPU packages used in it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from patchwatt.energy.counter import PACKAGE, WALL, Counter, NotMeasured
from patchwatt.energy.msr import find_registers, is_filtering
from patchwatt.energy.powercap import find_zones
from patchwatt.energy.sampler import Sampler
from patchwatt.energy.wall import WallMeter
from patchwatt.host.access import Host
from patchwatt.host.programs import compiled
from patchwatt.settings import Settings

FILTERING = "energy filtering is on"
MAYBE_FILTERING = "energy filtering may be on"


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
    trace: Sequence[float] | None = None
    """The packages' watts in each millisecond, if `power_trace` is set."""
    absent: dict[str, str] = field(default_factory=dict)
    """Why another domain that the machine has gave no joules."""


@dataclass
class Meter:
    """Measures one window at a time, as often as needed."""

    sampler: Sampler | None
    wall: WallMeter | None
    source: str | None = None
    missing: str | None = None
    _started: float | None = field(default=None, init=False)

    def start(self) -> None:
        """Opens a window, and forgets one that was never stopped."""
        if self.wall:
            self.wall.start()
        if self.sampler:
            self.sampler.start()
        self._started = time.perf_counter()

    def stop(self, edges: tuple[int, int] | None = None) -> Reading:
        """`edges` narrows the window to two times of the host's CLOCK_MONOTONIC, in nanoseconds."""
        ended = time.perf_counter()
        if self._started is None:
            raise RuntimeError("the meter was not started")
        seconds = (edges[1] - edges[0]) / 1e9 if edges else ended - self._started
        self._started = None
        joules: dict[str, float] = {}
        absent: dict[str, str] = {}
        trace = None
        try:
            if self.sampler:
                window = self.sampler.stop(edges)
                # The sampler's clock, so that the time and the energy are of the very same span.
                seconds, joules, absent, trace = window.seconds, window.joules, window.absent, window.trace
        except NotMeasured as why:
            absent[PACKAGE] = str(why)
        try:
            if self.wall:
                joules[WALL] = self.wall.stop(seconds)
        except NotMeasured as why:
            absent[WALL] = str(why)
        package, missing = joules.pop(PACKAGE, None), absent.pop(PACKAGE, self.missing)
        if package is None:
            return Reading(seconds, None, None, missing, joules, None, absent)
        return Reading(seconds, package, self.source, None, joules, trace or None, absent)


@contextmanager
def open_meter(
    settings: Settings, host: Host, core: int | None, *, relayed_pid: int = 0, distrust: str | None = None
) -> Iterator[Meter]:
    """Always gives a meter: without RAPL, or with a reason to distrust it, its readings say why they have no joules.

    `core` is the sampler's CPU. `relayed_pid` is the guest's process, if a relay stamps its edges.
    """
    wall = WallMeter(host, settings.meter_command) if settings.meter_command else None
    try:
        source, counters = (distrust, []) if distrust else _first_that_works(settings, host, core)
    except NotMeasured as why:
        source, counters = str(why), []
    if not counters:
        yield Meter(None, wall, missing=source)
        return
    if host.is_simulated:
        source += f" under {host.locate('/sys')} (not /sys, so it may be simulated)"
    program = compiled(settings.home, "sampler")
    sampler = Sampler(host, program, counters, core, with_trace=settings.power_trace, relayed_pid=relayed_pid)
    with closing(sampler):
        sampler.open()
        yield Meter(sampler, wall, source)


def filtering_caveat(host: Host, home: Path) -> str | None:
    return {True: FILTERING, None: MAYBE_FILTERING, False: None}[is_filtering(host, home)]


def _first_that_works(settings: Settings, host: Host, core: int | None) -> tuple[str, list[Counter]]:
    ways: dict[str, tuple[str, Callable[[], list[Counter]]]] = {
        "powercap": ("RAPL powercap", lambda: find_zones(host)),
        "msr": ("RAPL MSRs", lambda: find_registers(host, settings.home, core)),
    }
    reasons = []
    for way, (source, find) in ways.items():
        try:
            if settings.meter in (way, "auto"):
                return source, find()
        except NotMeasured as why:
            reasons.append(why)
    # The first has the easier cure.
    raise reasons[0] if reasons else NotMeasured('the setting `meter` is "none"')
