"""The output of `perf stat`, in any of its forms (for people, -x and -j), as one count for each event and run."""

import json
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from patchwatt.analysis.papers.perf_events import usual_name
from patchwatt.base.errors import UsageError, reading
from patchwatt.base.text import decode

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NO_VALUE = r"<not (?:supported|counted)>"
# A time (-I), a CPU (-A), or a socket, die, core or node with its number of CPUs.
_PLACE = r"(?:\s*\d+\.\d{{9}}{0})?(?:CPU\d+{0}|[SN]\d+(?:-[DC]\d+)*{0}\d+{0})?"
_EVENT = r"[A-Za-z][\w.:=-]*(?:/[^/\s]*/\w*)?"
_NUMBER = r"\d+(?:[.,]\d+)?"
_GROUPING = "[,.'\u2019 ]"
# perf writes neither thousands marks nor exponents in the separated form, but a spreadsheet that saved it may have.
_THOUSANDS = rf"[1-9]\d{{0,2}}(?:{_GROUPING}\d{{3}})+"
_EXPONENT = r"(?:[eE][-+]?\d{1,2})?"
_RESAVED = rf"(?:{_THOUSANDS}(?:[.,]\d+)?|{_NUMBER}{_EXPONENT})"
_SEPARATED = [
    re.compile(
        rf"(?P<place>{_PLACE.format(mark)})(?P<value>{_NO_VALUE}|{value}){mark}(?P<unit>[A-Za-z]*){mark}"
        rf"(?P<event>{_EVENT})(?:(?:{mark}{_NUMBER}%)?{mark}{time}{mark}(?P<percent>{_NUMBER}{_EXPONENT}))?(?:{mark}.*)?"
    )
    for mark, value, time in ((r"[;\t|]", _RESAVED, _RESAVED), (",", _NUMBER + _EXPONENT, rf"\d+(?:\.\d+)?{_EXPONENT}"))
]
_FOR_PEOPLE = re.compile(
    rf"(?P<place>{_PLACE.format(' +')}) *(?P<value>{_NO_VALUE}|\d+(?:{_GROUPING}\d+)*) +(?:(?P<unit>msec|ns|Joules) +)?"
    rf"(?P<event>{_EVENT})(?: +#.*?)??(?: +\( *\+-[^)]*\))?(?: +\((?P<percent>{_NUMBER})%\))?"
)

_LONGEST_LINE = 1000
_ROUNDING_PERCENT = 0.05
_MODIFIERS = "[ukhGHpPSDIW]"
_NAME = re.compile(
    rf"(?:(?P<pmu>cpu|cpu_core|cpu_atom)/)?(?P<name>.+?)(?::(?P<inner>{_MODIFIERS}+))?(?(pmu)/(?P<outer>\w*))"
)

LARGEST_BYTES = 64 * 2**20
_LARGEST_COUNT = 1e30
_NEW_RUN = re.compile(r"^\W*(?:started\s+on|Performance\s+counter\s+stats\s+for)\s.*$", re.MULTILINE | re.IGNORECASE)


class _Count(NamedTuple):
    value: float
    percent_running: float


class _Line(NamedTuple):
    place: str
    """The interval or the CPU that it is about. Empty for the whole run."""
    event: str
    figure: _Count | str
    """Or perf's words for none."""


def _read_line(text: str) -> _Line | None:
    """None for a line that holds no count."""
    # Terminals add colours, and editors add other kinds of spaces and digits.
    text = unicodedata.normalize("NFKC", _COLOUR.sub("", text)).strip()
    if text.startswith("{"):
        return _from_json(text)
    text = re.sub(r" *([,;|\t]) *", r"\1", text.replace('"', ""))
    for form in (*_SEPARATED, _FOR_PEOPLE):
        if found := form.fullmatch(text):
            percent = float((found["percent"] or "100").replace(",", "."))
            is_whole = form is _FOR_PEOPLE or re.fullmatch(_THOUSANDS, found["value"])
            has_decimals = not is_whole or found["unit"] in ("msec", "Joules")
            return _Line(found["place"].strip(), found["event"], _figure(found["value"], has_decimals, percent))
    return None


def _figure(text: str, has_decimals: bool, percent_running: float) -> _Count | str:
    """perf writes numbers in the user's locale, but gives decimals only to counts that have a unit."""
    if text.startswith("<"):
        return text.strip("<>")
    if "e" in text.lower():
        return f"a spreadsheet has rounded it to {text}"
    parts = re.split(_GROUPING, text)
    decimals = parts.pop() if has_decimals and len(parts) > 1 else "0"
    return _Count(float(f"{''.join(parts)}.{decimals}"), percent_running)


def _from_json(text: str) -> _Line | None:
    try:
        row = json.loads(text)
        value = str(row["counter-value"])
        place = " ".join(str(row[key]) for key in ("interval", "cpu", "core", "die", "socket", "node") if key in row)
        if not re.fullmatch(rf"{_NO_VALUE}|{_NUMBER}", value):
            return None
        return _Line(place, str(row["event"]), _figure(value, True, float(row.get("pcnt-running", 100))))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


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


def parse(text: str) -> Counts:
    """Intervals, CPUs and a hybrid CPU's kinds of core add up. An event that several runs counted gets their mean."""
    lines: dict[str, dict[str, list[tuple[str, _Line]]]] = defaultdict(lambda: defaultdict(list))
    for raw in text.removeprefix("\ufeff").splitlines():
        line = _read_line(raw) if len(raw) <= _LONGEST_LINE else None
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


def _added(parts: list[_Count | str]) -> _Count | str:
    counted = [part for part in parts if isinstance(part, _Count)]
    if len(counted) < len(parts):
        return next(part for part in parts if isinstance(part, str))
    return _Count(sum(part.value for part in counted), min(part.percent_running for part in counted))


def _of_all_places(name: str, lines: list[tuple[str, _Line]]) -> _Count | str:
    places: dict[str, dict[str, list[_Count | str]]] = defaultdict(lambda: defaultdict(list))
    for pmu, line in lines:
        places[line.place][pmu if pmu != "cpu" else ""].append(line.figure)
    if "" in places and len(places) > 1:
        raise UsageError(
            f"{name} is there both as a total and by interval or CPU. Keep one run of perf stat in a file."
        )
    parts = [_of_all_cores([_mean(runs) for runs in by_pmu.values()]) for by_pmu in places.values()]
    # An interval in which the program slept, or a CPU that it never ran on, is "not counted".
    return _added([part for part in parts if part != "not counted"] or parts)


def _mean(runs: list[_Count | str]) -> _Count | str:
    if not (counted := [run for run in runs if isinstance(run, _Count)]):
        return runs[0]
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


@dataclass(frozen=True)
class RunsFile:
    path: Path
    runs: list[dict[str, float]]
    """A multiplexed event has perf's estimate."""
    absent: dict[str, str]
    multiplexed: set[str]
    user_only: set[str]

    @property
    def events(self) -> set[str]:
        return {event for run in self.runs for event in run}

    def lacking(self, events: list[str]) -> str:
        """Those that no run counted, each with perf's reason if it gave one."""
        missing = [event for event in events if event not in self.events]
        return ", ".join(event + (f" ({self.absent[event]})" if event in self.absent else "") for event in missing)


def read_runs(path: Path) -> RunsFile:
    """Runs are told apart by the headings that perf writes."""
    with reading(path), path.open("rb") as file:
        data = file.read(LARGEST_BYTES + 1)
    if len(data) > LARGEST_BYTES or data.startswith(b"PERFILE"):
        raise UsageError(f"{path} is not the text that `perf stat -o FILE` writes, or is larger than 64 MiB.")
    text = "\n".join(decode(data, path).splitlines())
    try:
        parts = [parse(part) for part in _NEW_RUN.split(text)]
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    found = RunsFile(
        path,
        runs=[run for part in parts if (run := part.counts | part.estimates)],
        absent={event: why for part in parts for event, why in part.absent.items()},
        multiplexed={event for part in parts for event in part.estimates},
        user_only={event for part in parts for event in part.user_only},
    )
    if not (found.runs or found.absent):
        raise UsageError(f"{path} has no counts. perf stat writes them to standard error, or with -o FILE to a file.")
    if huge := [event for run in found.runs for event, count in run.items() if count > _LARGEST_COUNT]:
        raise UsageError(f"{path}: the count of {huge[0]} is too large to be one.")
    return found
