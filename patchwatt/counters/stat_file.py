"""The output of `perf stat` as one count for each event."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from patchwatt.counters.stat_lines import Line, read_line
from patchwatt.errors import UsageError

_LONGEST_LINE = 1000
_ROUNDING_PERCENT = 0.05
_MODIFIERS = "[ukhGHpPSDIW]"
_NAME = re.compile(
    rf"(?:(?P<pmu>cpu|cpu_core|cpu_atom)/)?(?P<name>.+?)(?::(?P<inner>{_MODIFIERS}+))?(?(pmu)/(?P<outer>\w*))"
)
_SAME_EVENT = {
    "cpu-cycles": "cycles",
    "cpu_clk_unhalted.thread": "cycles",
    "inst_retired.any": "instructions",
    "branch-instructions": "branches",
    "cs": "context-switches",
    "faults": "page-faults",
}


@dataclass
class Counts:
    """By lower-case event name, without PMU and modifiers."""

    counts: dict[str, float] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """Why an event has no count."""
    estimates: dict[str, float] = field(default_factory=dict)
    """What perf scaled up for the events that are absent because they were multiplexed."""
    user_only: set[str] = field(default_factory=set)
    """Events that leave the kernel out. perf falls back to that when it lacks the rights."""


@dataclass(frozen=True)
class _Count:
    value: float
    percent_running: float


def parse(text: str) -> Counts:
    """Intervals, CPUs and a hybrid CPU's kinds of core add up. An event that several runs counted gets their mean."""
    lines: dict[str, dict[str, list[tuple[str, Line]]]] = defaultdict(lambda: defaultdict(list))
    for raw in text.removeprefix("\ufeff").splitlines():
        line = read_line(raw) if len(raw) <= _LONGEST_LINE else None
        if line and (event := _NAME.fullmatch(line.event) or _NAME.fullmatch(line.event.strip("/"))):
            name, modifiers = usual_name(event["name"]), (event["inner"] or "") + (event["outer"] or "")
            rings = "".join(sorted(set(modifiers) & set("uk")))
            lines[name]["" if rings == "ku" else rings].append((event["pmu"] or "", line))
    result = Counts()
    for name, by_ring in lines.items():
        if set(by_ring) == {"u"}:
            result.user_only.add(name)
        parts = [_of_all_places(name, part) for ring, part in by_ring.items() if not ring or "" not in by_ring]
        if isinstance(count := _added(parts), str):
            result.absent[name] = count
        elif count.percent_running < 100 - _ROUNDING_PERCENT:
            result.absent[name] = f"multiplexed: it had a counter for {count.percent_running:g} % of the time"
            result.estimates[name] = count.value
        else:
            result.counts[name] = count.value
    return result


def usual_name(event: str) -> str:
    return _SAME_EVENT.get(event.lower(), event.lower())


def _added(parts: list[_Count | str]) -> _Count | str:
    counted = [part for part in parts if isinstance(part, _Count)]
    if len(counted) < len(parts):
        return next(part for part in parts if isinstance(part, str))
    return _Count(sum(part.value for part in counted), min(part.percent_running for part in counted))


def _of_all_places(name: str, lines: list[tuple[str, Line]]) -> _Count | str:
    places: dict[str, dict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
    for pmu, line in lines:
        places[line.place][pmu if pmu != "cpu" else ""].append(line)
    if "" in places and len(places) > 1:
        raise UsageError(
            f"{name} is there both as a total and by interval or CPU. Keep one run of perf stat in a file."
        )
    parts = [_of_all_cores([_mean(runs) for runs in by_pmu.values()]) for by_pmu in places.values()]
    # An interval in which the program slept, or a CPU that it never ran on, is "not counted".
    return _added([part for part in parts if part != "not counted"] or parts)


def _mean(runs: list[Line]) -> _Count | str:
    counted = [_Count(line.value, line.percent_running) for line in runs if not isinstance(line.value, str)]
    if not counted:
        return str(runs[0].value)
    return _Count(fmean(count.value for count in counted), min(count.percent_running for count in counted))


def _of_all_cores(kinds: list[_Count | str]) -> _Count | str:
    counted = [kind for kind in kinds if isinstance(kind, _Count)]
    if not counted:
        return kinds[0]
    share = sum(count.percent_running for count in counted)
    if len(counted) == 1 or not 0 < share <= 100 + _ROUNDING_PERCENT:
        return _added([*counted])
    # perf scales each kind's count up as if the program had run on that kind alone.
    return _Count(sum(count.value * count.percent_running for count in counted) / share, share)
