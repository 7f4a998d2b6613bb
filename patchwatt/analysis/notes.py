"""What limits a result, in plain words."""

import math
from collections.abc import Iterator
from typing import Any

from patchwatt.analysis.results import EMULATED_NOTE, INTERVAL
from patchwatt.analysis.units import FEW_UNITS
from patchwatt.base.comparison import Mode

NEEDS = [
    *("paired", "units", "n_pre", "n_post", "lone_runs", "failed", "no_energy", "no_work", "no_partner", "mismatch"),
    *("call", "sem_pct", "overhead_pct", "mean_overhead_pct", "margin_pct", "metric", "mode", "layout"),
]
"""The attributes of a `result`."""


def note_on(result: Any) -> str | None:
    if isinstance(result.mismatch, str):
        return result.mismatch
    return " ".join([*_on_evidence(result), *_on_runs(result), *_on_setting(result)]) or None


def mismatch_note(pre_settings: set[str], post_settings: set[str]) -> str:
    return (
        f"Not comparable: pre ran in {_names(pre_settings)} and post in {_names(post_settings)}. "
        "Measure both sides in one setting."
    )


def _on_evidence(result: Any) -> Iterator[str]:
    if not (result.n_pre and result.n_post):
        side = "post" if result.n_pre else "pre"
        yield f"There is no {side} run with a value to compare."
        return
    units = int(result.units)
    if result.paired:
        amount = f"{_count(units, 'pair')} of boots"
    else:
        amount = f"{_count(units, 'run' if result.lone_runs else 'boot')} on a side"
    if units < 2:
        yield f"With only {amount} the spread is unknown; it takes at least 2."
    elif math.isnan(result.sem_pct):
        yield f"The values do not vary, but with only {amount} that may be rounding, so the spread is unknown."
    elif result.sem_pct == 0:
        yield "The values that count do not vary, so the interval has no width: check that they are not rounded."
    elif result.call == "inconclusive":
        yield f"The {INTERVAL} includes 0 and does not fit inside the ±{result.margin_pct:g} % margin."
        yield f"That is from {'only ' * (units < FEW_UNITS)}{amount}; more would narrow it."
    if result.paired and abs(result.mean_overhead_pct - result.overhead_pct) > 3 * result.sem_pct > 0:
        yield "A few boots differ greatly from the rest. That may be a cost that strikes rarely."


def _on_runs(result: Any) -> Iterator[str]:
    if result.lone_runs:
        yield f"No boot is given for {_count(result.lone_runs, 'run')}, so each counts as independent."
    if result.failed:
        yield f"Left out: {_count(result.failed, 'run')} that failed."
    if result.no_energy:
        yield f"Left out: {_count(result.no_energy, 'run')} without energy."
    if result.no_work:
        yield f"Left out: {_count(result.no_work, 'run')} without a count of work."
    if result.no_partner:
        yield f"Left out: {_count(result.no_partner, 'run')} from incomplete pairs."


def _on_setting(result: Any) -> Iterator[str]:
    if result.layout:
        yield f'This is the code layout "{result.layout}"; the ordinary build has no samples.'
    if result.mode == Mode.EMULATED:
        yield EMULATED_NOTE
        if result.metric == "energy":
            yield "The energy is the emulator's, not the guest's."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _names(settings: set[str]) -> str:
    return " and ".join(f'"{setting}"' if setting else "an unnamed setting" for setting in sorted(settings))
