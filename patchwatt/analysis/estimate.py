"""The log of the ratio of post to pre, with its interval and p-value. Every array has one entry for each test."""

from typing import NamedTuple

import numpy as np
from scipy import special

from patchwatt.analysis.design import Design

CONFIDENCE = 0.99
TRIM = 0.1
"""The share of pairs set aside at each end, rounded down: none of 9 pairs, one of 10."""
_LARGEST_LOG = 690  # Beyond it, a percentage overflows.
ROUNDING = 1e-13
"""A smaller error comes from floating point alone."""


class Estimate(NamedTuple):
    centre: np.ndarray
    error: np.ndarray
    """NaN where the spread is unknown."""
    freedom: np.ndarray

    def interval_pct(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """It holds at all of the design's looks at once, so also at the one where measuring stopped."""
        distinct, positions = np.unique(self.freedom, return_inverse=True)
        reach = -special.stdtrit(distinct, design.at_one_look(1 - CONFIDENCE) / 2)[positions] * self.error
        return percent(self.centre - reach), percent(self.centre + reach)

    def p_value(self, design: Design) -> np.ndarray:
        """Two-sided, and valid at whichever look measuring stopped."""
        t = np.abs(self.centre) / np.maximum(self.error, ROUNDING)
        return design.overall(2 * special.stdtr(self.freedom, -t))


def of_pairs(log_ratios: np.ndarray) -> Estimate:
    """Tukey and McLaughlin's t for the trimmed mean. Takes a row for each test, and a column for each pair."""
    tests, pairs = log_ratios.shape
    cut = int(TRIM * pairs)
    kept = np.sort(log_ratios, axis=1)[:, cut : pairs - cut]
    size = kept.shape[1]
    if size < 2:
        return Estimate(kept.mean(axis=1), np.full(tests, np.nan), np.full(tests, np.nan))
    winsorised = np.clip(log_ratios, kept[:, :1], kept[:, -1:])
    error = np.sqrt(winsorised.var(axis=1) * pairs / (size * (size - 1)))
    return Estimate(kept.mean(axis=1), np.where(error < ROUNDING, 0, error), np.full(tests, size - 1.0))


def judge(low: np.ndarray, high: np.ndarray, margin_pct: float | np.ndarray) -> np.ndarray:
    """What one interval says, before any correction for the number of tests."""
    is_inside = (low >= -margin_pct) & (high <= margin_pct)
    return np.select([is_inside, low > 0, high < 0], ["negligible", "higher", "lower"], "inconclusive")


def percent(log_ratio: np.ndarray) -> np.ndarray:
    return np.asarray(100 * np.expm1(np.minimum(log_ratio, _LARGEST_LOG)))
