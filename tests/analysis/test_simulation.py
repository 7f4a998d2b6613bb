"""The simulation in benchmarks/ measures the product, and its noise is what it says."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from benchmarks import verdicts as simulation
from benchmarks.verdicts_noise import Shape, fit
from patchwatt.analysis.stopping import decide

pytestmark = pytest.mark.machine

SHAPE = Shape("made up", drift_share=0.3, drift_memory=0.6, skew=0.4, outlier_rate=0.02, outlier_size=8)


def test_a_fit_finds_the_shape_that_was_drawn():
    noise = SHAPE.draw(np.random.default_rng(1), 100, 138)
    comparison, block, side = (axis.ravel() for axis in np.indices(noise.shape))
    columns = {"comparison": comparison, "block": block, "side": side, "boot": 2 * block + side}
    samples = pd.DataFrame(columns).assign(seconds=np.exp(noise.ravel() / 100), work=1, benchmark="b", setting=None)
    assert astuple(fit(samples, "drawn"))[1:] == pytest.approx(astuple(SHAPE)[1:], rel=0.25)


def test_the_simulation_stops_where_the_measuring_job_would():
    values = np.array([SHAPE.draw(np.random.default_rng(seed), 8, 138) for seed in (1, 2)]) * 0.006
    values[:, :3, :, 1] += 0.02
    for taken, (runtime, energy) in zip(simulation.pairs_taken(values), np.exp(values).swapaxes(0, 1), strict=True):
        stops = [decide(simulation.RULE, {"runtime": runtime[:n], "energy": energy[:n]}).stop for n in range(taken + 1)]
        assert stops == [False] * taken + [True]


def test_a_quiet_machine_needs_a_quarter_of_the_papers_time():
    truth = np.repeat([0, 1, 5], [400, 50, 50])
    values = SHAPE.draw(np.random.default_rng(1), len(truth), 138) * 0.005
    values[..., 1] += np.log1p(truth / 100)[:, np.newaxis]
    found = simulation.simulate(values[np.newaxis], truth)
    assert found["ours"]["time"] <= 0.25
    assert found["ours"]["false"] <= 0.05
    assert min(found["ours"]["power"], found["ours"]["if early"]) >= 0.95
