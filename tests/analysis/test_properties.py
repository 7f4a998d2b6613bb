"""Seeded simulations. Each holds hundreds of comparisons, which one call analyzes together."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

from patchwatt.analysis.verdicts import verdicts

pytestmark = pytest.mark.filterwarnings("error")


def simulate(comparisons, overhead_pct, boots=6, runs_per_boot=3):
    """Boots differ more than the runs in a boot do, and the machine drifts from block to block."""
    random = np.random.default_rng(1)
    shape = (comparisons, boots, 2, runs_per_boot)
    noise = sum(random.normal(0, size, shape[:depth] + (1,) * (4 - depth)) for depth, size in [(3, 0.02), (4, 0.005)])
    drift = random.normal(0, 0.005, (*shape[:2], 1, 1))
    comparison, block, post, _ = (axis.ravel() for axis in np.indices(shape))
    return pd.DataFrame(
        {
            "comparison": comparison.astype(str),
            "benchmark": "fork",
            "side": np.where(post, "post", "pre"),
            "seconds": 10 * np.exp(noise + drift).ravel() * (1 + post * overhead_pct / 100),
            "block": block,
            "boot": 2 * block + post,
        }
    )


@pytest.fixture(params=[[], ["block"], ["block", "boot"]], ids=["paired", "boots", "runs"])
def ragged(request):
    samples = simulate(120, overhead_pct=3, boots=5, runs_per_boot=2).drop(columns=request.param)
    kept = np.random.default_rng(2).random(len(samples)) < np.linspace(0.1, 1, len(samples))
    return samples[kept]


def test_row_order_does_not_matter(ragged):
    assert_frame_equal(verdicts(ragged.sample(frac=1, random_state=3), 1), verdicts(ragged, 1))


def test_the_unit_does_not_matter(ragged):
    assert_frame_equal(verdicts(ragged.assign(seconds=ragged["seconds"] * 1e-6), 1), verdicts(ragged, 1))


def test_swapping_the_sides_inverts_the_ratio(ragged):
    forth = verdicts(ragged, 1e-6)
    back = verdicts(ragged.assign(side=ragged["side"].map({"pre": "post", "post": "pre"})), 1e-6)
    for one, other in [("overhead_pct", "overhead_pct"), ("ci_low", "ci_high"), ("ci_high", "ci_low")]:
        np.testing.assert_allclose(forth[one].astype(float), (1e4 / (100 + back[other]) - 100).astype(float), rtol=1e-6)
    assert forth["verdict"].replace({"higher": "lower", "lower": "higher"}).equals(back["verdict"])
    assert forth["n_pre"].equals(back["n_post"])


def test_the_overhead_lies_inside_its_interval(ragged):
    result = verdicts(ragged, 1).dropna(subset="ci_low")
    assert len(result) > 50
    assert result["overhead_pct"].between(result["ci_low"], result["ci_high"]).all()


@pytest.mark.parametrize("decimals", [1, 12], ids=["ties", "no ties"])
def test_mann_whitney_agrees_with_scipys_default(decimals):
    samples = simulate(60, overhead_pct=2, boots=7, runs_per_boot=2).drop(columns="block").round(decimals)
    samples = samples.sample(frac=0.65, random_state=4)
    found = verdicts(samples, 1).set_index("comparison")["p_mannwhitney"]
    for name, group in samples.groupby("comparison"):
        sides = [side["seconds"] for _, side in group.groupby("side")]
        assert found[name] == pytest.approx(stats.mannwhitneyu(*sides).pvalue)


@pytest.mark.machine
@pytest.mark.parametrize(("dropped", "low", "high"), [([], 0.985, 0.995), (["block"], 0.985, 0.997)])
def test_the_interval_covers_the_truth_99_times_in_100(dropped, low, high):
    result = verdicts(simulate(4000, overhead_pct=5).drop(columns=dropped), 1)
    assert low < ((result["ci_low"] <= 5) & (result["ci_high"] >= 5)).mean() < high
