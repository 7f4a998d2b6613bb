"""A wall meter, read by the user's own command. Its text may hold a password, and so may whatever it prints."""

import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from patchwatt.energy.rapl import PACKAGE, WALL, Counter, NotMeasured, find_registers, find_zones, is_filtering
from patchwatt.energy.sampler import Sampler
from patchwatt.host.access import Host, compiled
from patchwatt.settings import Settings

LIMIT_SECONDS = 10
_FEWEST_STEPS = 10
# What plugs count in, as joules: watt-hours with up to three decimals, and watt-minutes.
_USUAL_STEPS = tuple(map(Decimal, ("3600", "360", "60", "36", "3.6")))
_MOST_OVERHANG_SHARE, _HARMLESS_OVERHANG_SECONDS = 0.1, 2
_ANSWER = re.compile(r"(.*)\nstatus (\d+)\nend\n", re.DOTALL)
_JOULES = re.compile(r"\ufeff?\s*([0-9]{1,18}(?:\.[0-9]+)?(?:[eE][+-]?0?[0-9])?)\s*J?\s*")


class WallMeter:
    """Read before the window opens and after it has closed, so the command adds to neither time nor package energy."""

    def __init__(self, host: Host, command: str) -> None:
        self._host = host
        # It goes in by standard input, because arguments show in process lists and in messages.
        guarded = f"(eval {shlex.quote(command)}) </dev/null 2>/dev/null; printf '\\nstatus %s\\n' $?"
        self._script = f"{{ {guarded}; }} | head -c 400; echo end; exit\n".encode()
        self._first: Decimal | NotMeasured = NotMeasured("the wall meter was not started")
        self._began = 0.0

    def start(self) -> None:
        self._began = time.monotonic()
        try:
            self._first = self._read()
        except NotMeasured as why:
            self._first = why

    def stop(self, seconds: float) -> float:
        """The joules of a window of that length. Raises NotMeasured."""
        if isinstance(first := self._first, NotMeasured):
            raise first
        last = self._read()
        overhang = time.monotonic() - self._began - seconds
        if last < first:
            raise NotMeasured("the wall meter's count fell, so the meter has restarted")
        if last == first:
            raise NotMeasured(f"the wall meter's count did not move in {seconds:.2f} s: raise run_seconds")
        if last - first < _FEWEST_STEPS * (step := _step_of(first, last)):
            raise NotMeasured(
                f"the wall meter counts in steps of {step:f} J, too coarse for {last - first:f} J: raise run_seconds"
            )
        if overhang > max(_HARMLESS_OVERHANG_SECONDS, _MOST_OVERHANG_SHARE * seconds):
            raise NotMeasured(f"meter_command took {overhang:.1f} s around a run of {seconds:.1f} s: raise run_seconds")
        return float(last - first)

    def _read(self) -> Decimal:
        with self._host.spawn(["timeout", "-s", "KILL", str(LIMIT_SECONDS), "sh"]) as shell:
            shell.stdin.write(self._script)
            output = shell.stdout.read().decode(errors="replace")
        if not output.endswith("end\n"):
            raise NotMeasured(f"meter_command did not finish within {LIMIT_SECONDS:g} s")
        answer = _ANSWER.fullmatch(output)
        if answer and answer[2] != "0":
            raise NotMeasured(f"meter_command failed with status {answer[2]}: try it in a shell on {self._host.name}")
        if not (number := answer and _JOULES.fullmatch(answer[1])):
            raise NotMeasured("meter_command must print one number, such as 1234.5: the joules counted so far")
        return Decimal(number[1])


def _step_of(*counts: Decimal) -> Decimal:
    """The coarsest step that fits the counts: a usual one, or that of the last digit printed."""
    last_digit = Decimal(1).scaleb(min(int(count.as_tuple().exponent) for count in counts))
    return max([last_digit, *(step for step in _USUAL_STEPS if all(count % step == 0 for count in counts))])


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
