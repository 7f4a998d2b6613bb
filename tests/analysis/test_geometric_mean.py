"""The geometric mean of a group of benchmarks."""

import numpy as np
import pytest
from scipy import stats

from patchwatt.analysis.intervals import Design, geometric_mean


def by_block(rows):
    return [dict(enumerate(row)) for row in rows]


def test_with_equal_pairs_it_is_the_t_interval_of_each_blocks_mean():
    ratios = np.exp(np.random.default_rng(1).normal([[2.0], [0.0], [0.1]], 0.05, size=(3, 8)))
    blocks = np.log(ratios).mean(axis=0)
    expected = 100 * np.expm1([blocks.mean(), *stats.ttest_1samp(blocks, 0).confidence_interval(0.95)])
    assert geometric_mean(by_block(ratios)) == pytest.approx(tuple(expected))


def test_twice_and_half_cancel_however_many_pairs_each_has():
    assert geometric_mean(by_block([[2] * 30, [0.5] * 6])) == pytest.approx((0, 0, 0), abs=1e-9)


def test_one_pair_has_no_interval():
    mean = geometric_mean(by_block([[1.21], [1, 1, 1]]))
    assert (mean, mean.call(1)) == ((pytest.approx(10), None, None), "inconclusive")


def test_repeated_looks_widen_the_interval():
    ratios = by_block([[1.1, 1.2, 1.15, 1.12, 1.18, 1.11]])
    assert geometric_mean(ratios, Design(6, 138)).ci_high > geometric_mean(ratios).ci_high


def test_the_interval_holds_when_benchmarks_share_their_boots_noise():
    random, covered = np.random.default_rng(2), 0
    for _ in range(600):
        boots = random.normal(0, 0.04, 20)
        rows = [1.1 * np.exp(boots[:pairs] + random.normal(0, 0.01, pairs)) for pairs in (9, 9, 13, 20)]
        mean = geometric_mean(by_block(rows))
        covered += mean.ci_low < 10 < mean.ci_high
    assert 0.93 <= covered / 600 <= 0.985
