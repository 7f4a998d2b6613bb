"""Whether to measure another pair of boots. A pure rule, shared by the measuring job and the simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from patchwatt.analysis import intervals
from patchwatt.analysis.intervals import Design

# A difference ends the measuring only at a p that will survive the correction, even where real costs are rare.
STOP_AT_P = 1e-4
"""Enough if one test in 500 finds a cost."""
EARLY_PAIRS, STOP_EARLY_AT_P = 20, 1e-6
"""Enough for the only cost among 50 000 tests. A cost that shows so early gets there within a few more pairs."""


@dataclass(frozen=True)
class Rule:
    floor: int
    cap: int
    margin_pct: float
    fixed: bool = False
    """The paper's design: one look, at the cap."""
    limit_pct: float | None = None
    """A gate's. The question is then on which side of it the overhead lies."""

    @property
    def design(self) -> Design:
        """Its `name` goes with each sample, so that the analysis allows for the same looks."""
        return Design(self.cap if self.fixed else min(self.floor, self.cap), self.cap)


@dataclass(frozen=True)
class Look:
    stop: bool
    significant: bool
    """On the pairs so far, some metric's interval excludes 0 and is not inside the margin."""


def decide(rule: Rule, pairs: Mapping[str, Sequence[tuple[float, float]]]) -> Look:
    """Takes each metric's complete (pre, post) pairs, per unit of work and in block order.

    Looks count complete pairs, so a lost pair only delays a look. Every metric must be settled, except one that most
    pairs lack. Pairs past a look can undo its stop, but cannot make one: that would be a look of their own.
    """
    count = max(map(len, pairs.values()), default=0)
    series = [_log_ratios(values) for values in pairs.values() if 2 * len(values) > count]
    look = max((look for look in rule.design.looks if look <= count), default=0)
    is_settled = look > 0 and all(settled(rule, each[:, :look])[0] and settled(rule, each)[0] for each in series)
    calls = {_calls(rule, intervals.of_pairs(_log_ratios(values)))[0] for values in pairs.values() if len(values)}
    return Look(stop=is_settled or count >= rule.cap, significant=bool(calls & {"higher", "lower"}))


def settled(rule: Rule, log_ratios: np.ndarray) -> np.ndarray:
    """Whether the answer is known at a look. Takes a row for each test, and a column for each pair."""
    found = intervals.of_pairs(log_ratios)
    enough = STOP_EARLY_AT_P if log_ratios.shape[1] < EARLY_PAIRS else STOP_AT_P
    has_verdict = (_calls(rule, found) == "negligible") | (found.p_value(rule.design) <= enough)
    if rule.limit_pct is None:
        return np.asarray(has_verdict)
    low, high = found.interval_pct(rule.design)
    return np.asarray((high <= rule.limit_pct) | ((low > rule.limit_pct) & has_verdict))


def _calls(rule: Rule, found: intervals.Effect) -> np.ndarray:
    low, high = found.interval_pct(rule.design)
    return intervals.judge(low, high, rule.margin_pct)


def _log_ratios(pairs: Sequence[tuple[float, float]]) -> np.ndarray:
    return np.asarray(np.diff(np.log(np.array(pairs, dtype=float))).T)
