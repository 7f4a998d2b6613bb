"""The simulation in benchmarks/ measures the product, and its noise is what it says."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from benchmarks import verdicts as simulation
from benchmarks.verdicts_noise import SHAPES, Recording, Shape, fit
from patchwatt.analysis.stopping import decide

pytestmark = pytest.mark.machine

SHAPE = Shape("made up", drift_share=0.3, drift_memory=0.6, skew=0.4, outlier_rate=0.02, outlier_size=8)


def samples_of(noise, control=False):
    comparison, block, side = (axis.ravel() for axis in np.indices(noise.shape))
    columns = {"comparison": comparison, "block": block, "side": side, "boot": 2 * block + side}
    samples = pd.DataFrame(columns).assign(seconds=np.exp(noise.ravel() / 100), work=1, benchmark="b", setting=None)
    return samples.assign(comparison=samples["comparison"].map("{:04}".format), control=control)


@pytest.mark.parametrize(("pairs", "control"), [(138, False), (6, True)])
def test_a_fit_finds_the_shape_that_was_drawn(pairs, control):
    noise = SHAPE.draw(np.random.default_rng(1), 100, 138).reshape(-1, pairs, 2)
    assert astuple(fit(samples_of(noise, control), "drawn"))[1:] == pytest.approx(astuple(SHAPE)[1:], rel=0.25)


def test_a_recording_is_scaled_as_a_shape_is():
    random = np.random.default_rng(1)
    noise = SHAPE.draw(random, 100, 138)
    again = Recording.of(samples_of(7 * noise)).draw(random, 300, 138)
    assert np.diff(again).std() == pytest.approx(np.diff(noise).std(), rel=0.1)


def test_the_simulation_stops_where_the_measuring_job_would():
    values = np.array([SHAPE.draw(np.random.default_rng(seed), 8, 138) for seed in (1, 2)]) * 0.006
    values[:, :3, :, 1] += 0.02
    for taken, (runtime, energy) in zip(simulation.pairs_taken(values), np.exp(values).swapaxes(0, 1), strict=True):
        stops = [decide(simulation.RULE, {"runtime": runtime[:n], "energy": energy[:n]}).stop for n in range(taken + 1)]
        assert stops == [False] * taken + [True]


def test_a_quiet_machine_needs_a_quarter_of_the_papers_time():
    truth = np.repeat([0, 1, 5], [400, 50, 50])
    random, effect = np.random.default_rng(1), np.log1p(truth / 100).reshape(1, -1, 1, 1) * [0, 1]
    found = simulation.simulate(lambda: effect + SHAPES["hardware"].draw(random, len(truth), 138) * 0.005, truth)
    assert found["ours"]["time"] < found["ours"]["+layouts"]
    assert found["ours"]["time"] <= 0.25
    assert found["ours"]["false"] <= 0.05
    assert min(found["ours"]["power"], found["ours"]["if early"]) >= 0.95


def test_stopping_early_does_not_lose_rare_costs_to_the_correction():
    truth = np.repeat([0, 5], [1997, 3])
    random, effect = np.random.default_rng(1), np.log1p(truth / 100).reshape(1, -1, 1, 1) * [0, 1]
    values = effect + SHAPES["hardware"].draw(random, len(truth), 138) * 0.005
    samples = simulation.samples_of(values, simulation.pairs_taken(values), simulation.RULE.design.name)
    assert list(simulation.analyzed(samples)["verdict"][truth > 0]) == ["higher"] * 3
