import numpy as np
import pandas as pd
import pytest
from scipy import stats

from patchwatt.analysis.papers.prediction import RATES, Model, rates_of

WEIGHTS = np.array([1, -5, 0.02, 0.1])


def workloads(random, count, noise):
    rates = pd.DataFrame(random.uniform(0, [3, 0.5, 3000, 200], (count, 4)), columns=list(RATES))
    return rates, rates @ WEIGHTS + 2 + random.normal(0, noise, count)


def test_a_planted_model_is_found():
    found = Model(*workloads(np.random.default_rng(1), 12, 0)).described()
    assert [found.intercept, *found.coefficients.values()] == pytest.approx([2, *WEIGHTS])
    assert found.held_out_error < 1e-9
    assert found.error_without_counters > 10


def test_the_held_out_error_is_not_that_of_the_fit():
    rates, overhead = workloads(np.random.default_rng(2), 10, 3)
    design = np.column_stack([np.ones(10), rates])
    hat = design @ np.linalg.solve(design.T @ design, design.T)
    press = (overhead - hat @ overhead) / (1 - np.diag(hat))
    found = Model(rates, overhead).described()
    assert (found.held_out_error, found.held_out_bias) == pytest.approx((press.abs().mean(), -press.mean()))
    assert found.spearman["branches_per_cycle"] == pytest.approx(stats.spearmanr(rates.iloc[:, 1], overhead)[0])


def test_the_interval_covers_new_workloads_95_times_in_100():
    random, inside = np.random.default_rng(3), 0
    for _ in range(400):
        rates, overhead = workloads(random, 11, 3)
        _, low, high = Model(rates[1:], overhead[1:]).predict(rates.iloc[0])
        inside += low <= overhead[0] <= high
    assert 0.93 <= inside / 400 <= 0.97


def test_rates_can_be_outside_the_range_alone_or_together():
    rates = pd.DataFrame({"a": [1, 2, 3, 4, 5, 6], "b": [1.1, 1.9, 3.1, 3.9, 5.1, 5.9], "constant": 7})
    model = Model(rates, 2.0 * rates["a"])
    usual = {"a": 3.5, "b": 3.5, "constant": 7}
    assert model.predict(usual).predicted_pct == pytest.approx(7)
    assert (model.outside_range(usual), model.is_unlike_all(usual)) == ([], False)
    assert (model.outside_range(usual | {"b": 5}), model.is_unlike_all(usual | {"b": 5})) == ([], True)
    assert model.outside_range(usual | {"constant": 8}) == ["constant"]


def test_an_event_is_held_against_the_cycles_of_its_own_runs():
    runs = [{"cycles": 1e6, "instructions": 2e6}, {"cycles": 4e6, "context-switches": 8}, {"branches": 5}]
    assert rates_of(runs) == {"instructions_per_cycle": 2, "context_switches_per_million_cycles": 2}
