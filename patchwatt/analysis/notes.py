"""A result in plain words: how it was reached, and what limits it."""

import math
from collections.abc import Iterator
from typing import Any

from patchwatt.analysis.intervals import CONFIDENCE

_FEW_UNITS = 5


def method_of(result: Any) -> str:
    if result.paired:
        return "paired t on boots"
    return "Welch t on boots" if result.lone_runs < result.n_pre + result.n_post else "Welch t on independent runs"


def note_on(result: Any, margin_pct: float) -> str | None:
    """`result` is a row of the frame that `verdicts` builds."""
    if isinstance(result.mismatch, str):
        return result.mismatch
    return " ".join([*_on_evidence(result, margin_pct), *_on_runs(result), *_on_setting(result)]) or None


def mismatch_note(pre_settings: list[str], post_settings: list[str]) -> str:
    return (
        f"Not comparable: pre ran in {_names(pre_settings)} and post in {_names(post_settings)}. "
        "Measure both sides in one setting."
    )


def _on_evidence(result: Any, margin_pct: float) -> Iterator[str]:
    if not (result.n_pre and result.n_post):
        side = "post" if result.n_pre else "pre"
        yield f"There is no {side} run with a value to compare."
        return
    units = int(min(result.units_pre, result.units_post))
    if result.paired:
        amount = f"{_count(units, 'pair')} of boots"
    else:
        amount = f"{_count(units, 'run' if result.lone_runs else 'boot')} on a side"
    if math.isnan(result.sem_pct):
        yield f"With only {amount} the spread is unknown; it takes at least 2."
    elif result.sem_pct == 0:
        yield "Nothing varies, so the interval has no width: check that the values are not rounded."
    elif result.verdict == "inconclusive":
        yield f"The {CONFIDENCE * 100:g} % interval includes 0 and does not fit inside the ±{margin_pct:g} % margin."
        yield f"That is from {'only ' * (units < _FEW_UNITS)}{amount}; more would narrow it."


def _on_runs(result: Any) -> Iterator[str]:
    if result.lone_runs:
        yield f"No boot is given for {_count(result.lone_runs, 'run')}, so each counts as independent."
    if result.no_energy:
        yield f"Left out: {_count(result.no_energy, 'run')} without energy."
    if result.no_work:
        yield f"Left out: {_count(result.no_work, 'run')} without a count of work."
    if result.no_partner:
        yield f"Left out: {_count(result.no_partner, 'run')} from incomplete pairs."


def _on_setting(result: Any) -> Iterator[str]:
    if isinstance(result.setting, str) and result.setting.casefold().startswith("emulated"):
        yield "Emulated time says little about hardware."
        if result.metric == "energy":
            yield "The energy is the emulator's, not the guest's."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _names(settings: list[str]) -> str:
    return " and ".join(f'"{setting}"' if setting else "an unnamed setting" for setting in sorted(settings))
