"""Results as they travel to commands, pages and the gate. The fields are the keys that docs/analysis.md describes."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import NamedTuple, get_args

from patchwatt.base.comparison import Mode

METHOD = "revision 3"
"""Stored verdicts of another method are computed again. Raise the revision with any change to a result."""
FALSE_DISCOVERY_RATE = 0.05
CONFIDENCE = 0.99
TRIM = 0.1
"""The share of pairs set aside at each end, rounded down: none of 9 pairs, one of 10."""
INTERVAL = f"{CONFIDENCE * 100:g} % interval"
LAYOUT_EFFECT = "layout effect"
EMULATED_NOTE = "Emulated time says little about hardware."


class Procedure(StrEnum):
    """A verdict's `method`."""

    PAIRED = f"paired t on boots, {TRIM * 100:g} % trimmed, {INTERVAL}"
    ON_BOOTS = f"Welch t on boots, {INTERVAL}"
    ON_RUNS = f"Welch t on independent runs, {INTERVAL}"


def place_of(machine: str | None, setting: str | None) -> str:
    """Where a result was measured. A samples file may have only the setting, which also names a benchmark's version."""
    return machine or (setting or "").partition(" (")[0]


@dataclass(kw_only=True)
class Verdict:
    """On one metric of one benchmark of one comparison, in one setting. Not frozen, since a million may be made."""

    comparison: str
    benchmark: str
    metric: str
    verdict: str
    overhead_pct: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    sem_pct: float | None = None
    p_value: float | None = None
    n_pre: int
    n_post: int
    n_pairs: int | None = None
    mean_overhead_pct: float | None = None
    mean_sem_pct: float | None = None
    p_mannwhitney: float | None = None
    mannwhitney_significant: bool | None = None
    power_pct: float | None = None
    power_ci_low: float | None = None
    power_ci_high: float | None = None
    power_p_value: float | None = None
    margin_pct: float
    confirmation: str | None = None
    other_layouts: str | None = None
    setting: str | None = None
    machine: str | None = None
    design: str | None = None
    method: str = ""
    note: str | None = None
    control: bool = False
    family: str | None = None
    family_size: int = 0
    q_value: float | None = None
    uncorrected_verdict: str | None = None
    power_q_value: float | None = None
    power_verdict: str | None = None
    noise_floor_pct: float | None = None
    noise_floor_from: str | None = None
    mode: Mode | None = None
    simulated_energy: bool = False

    @property
    def is_emulated(self) -> bool:
        return self.mode == Mode.EMULATED

    @property
    def is_layout_effect(self) -> bool:
        return self.confirmation == LAYOUT_EFFECT

    @property
    def is_effect(self) -> bool:
        return self.verdict in ("higher", "lower") and not self.is_layout_effect

    @property
    def lacks_boots(self) -> bool:
        return self.method == Procedure.ON_RUNS


@dataclass(frozen=True)
class EventChange:
    """One counter on both sides, per unit of work."""

    event: str
    pre: float
    post: float
    change_pct: float | None
    sem_pct: float | None
    n_pre: int
    n_post: int
    test: str | None
    p_value: float | None
    significant: bool | None
    published_pct: float | None = None


class About(NamedTuple):
    """Whose counters they are."""

    comparison: str
    benchmark: str | None = None
    setting: str | None = None
    host_cpu: str | None = None


@dataclass(frozen=True)
class CounterTable:
    comparison: str
    benchmark: str | None
    setting: str | None
    host_cpu: str | None
    events: list[EventChange]


SAMPLE_COLUMNS = (
    *("comparison", "benchmark", "side", "seconds", "joules", "boot", "block", "setting", "work"),
    *("design", "layout", "control", "machine", "family", "mode", "simulated_energy", "withdrawn", "energy_withdrawn"),
)

_PANDAS_TYPES: dict[object, str] = {str: "string", Mode: "string", float: "Float64", int: "Int64", bool: "boolean"}
_TYPES = {each.name: _PANDAS_TYPES[(*get_args(each.type), each.type)[0]] for each in fields(Verdict)}
VERDICT_COLUMNS = tuple(_TYPES)

CONCLUSION_COLUMNS = {
    name: _TYPES[name]
    for name in (
        "family_size",
        "q_value",
        "verdict",
        "power_q_value",
        "power_verdict",
        "noise_floor_pct",
        "noise_floor_from",
    )
}
"""What also depends on other comparisons."""
FINDING_COLUMNS = {name: kind for name, kind in _TYPES.items() if name not in CONCLUSION_COLUMNS}
"""What follows from one comparison's samples."""
FINDING_COLUMNS["power_uncorrected_verdict"] = "string"
