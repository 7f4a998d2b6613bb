"""One overhead for a group of benchmarks: the geometric mean of their ratios, with its interval."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from patchwatt.analysis import estimate
from patchwatt.analysis.design import FIXED, Design

CONFIDENCE = 0.95


class GeometricMean(NamedTuple):
    overhead_pct: float
    ci_low: float | None
    """None if some benchmark has only one pair."""
    ci_high: float | None

    def call(self, margin_pct: float) -> str:
        """What its interval says, with no correction for the number of tests."""
        low, high = np.array([self.ci_low, self.ci_high], dtype=float)
        return str(estimate.judge(low, high, margin_pct))


def geometric_mean(benchmarks: Sequence[Mapping[int, float]], design: Design = FIXED) -> GeometricMean:
    """Takes each benchmark's ratios of post to pre, by block. Each weighs the same, however many pairs it has.

    Benchmarks of one block share their two boots, so their errors are added as correlated, to the degree that their
    pairs show. The interval is about these benchmarks, not about others like them.
    """
    blocks = {block: column for column, block in enumerate({block for ratios in benchmarks for block in ratios})}
    centres, freedoms, shares = [], [], np.zeros(len(blocks))
    for ratios in benchmarks:
        logs = np.log(list(ratios.values()))
        (centre,), (error,), (freedom,) = estimate.mean_of(logs[np.newaxis], trim=0)
        residuals = logs - logs.mean()
        # Each block's share of the error: their squares add up to the error's.
        shares[[blocks[block] for block in ratios]] += error * residuals / (np.linalg.norm(residuals) or 1)
        centres.append(centre)
        freedoms.append(freedom)
    centre, error = np.mean(centres), np.linalg.norm(shares) / len(benchmarks)
    reach = -special.stdtrit(np.min(freedoms), design.at_one_look(1 - CONFIDENCE) / 2) * error
    overhead, low, high = estimate.percent(np.array([centre, centre - reach, centre + reach])).tolist()
    return GeometricMean(overhead, None, None) if np.isnan(reach) else GeometricMean(overhead, low, high)
