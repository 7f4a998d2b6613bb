import numpy as np
import pytest
from scipy import stats

from patchwatt.analysis import intervals
from patchwatt.analysis.intervals import Design
from patchwatt.analysis.stopping import Look, Rule, decide
from tests.support.samples import only, pairs

pytestmark = pytest.mark.filterwarnings("error")

RULE = Rule(6, 138, 1)


def measured(count, overhead_pct, noise_pct):
    return [(10, 10 + (overhead_pct + noise_pct * (-1) ** number) / 10) for number in range(count)]


@pytest.mark.parametrize(
    ("rule", "looks", "name"),
    [
        (Rule(50, 60, 1), (50, 52, 55, 57, 60), "sequential 50-60"),
        (Rule(5, 6, 1), (5, 6), "sequential 5-6"),
        (Rule(6, 6, 1), (6,), "fixed"),
        (Rule(6, 92, 1, fixed=True), (92,), "fixed"),
    ],
)
def test_looks_follow_from_floor_and_cap(rule, looks, name):
    assert (rule.design.looks, rule.design.name) == (looks, name)
    assert Design.named(name).at_one_look(0.01) == rule.design.at_one_look(0.01)


def test_the_boundary_of_two_looks_agrees_with_the_bivariate_normal():
    z = stats.norm.isf(Design(5, 6).at_one_look(0.01) / 2)
    both = stats.multivariate_normal(cov=np.where(np.eye(2), 1, (5 / 6) ** 0.5), seed=1)
    assert 1 - both.cdf([z, z], lower_limit=[-z, -z]) == pytest.approx(0.01, rel=0.01)


def test_one_in_a_hundred_intervals_misses_at_any_of_the_looks():
    noise = np.random.default_rng(1).normal(0, 0.01, (10_000, 138))
    ends = np.array(
        [intervals.mean_of(noise[:, :look], intervals.TRIM).interval(RULE.design) for look in RULE.design.looks]
    )
    assert 0.007 < ((ends[:, 0] > 0) | (ends[:, 1] < 0)).any(axis=0).mean() < 0.013


@pytest.mark.parametrize(
    ("rule", "runtime", "energy", "stop", "significant"),
    [
        (RULE, [], [], False, False),
        (RULE, measured(1, 5, 0.1), [], False, False),
        (RULE, measured(5, 5, 0.1), [], False, True),
        (RULE, measured(6, 5, 0.1), [], True, True),
        pytest.param(RULE, measured(6, 5, 0.5), [], False, True, id="more pairs are cheap"),
        (RULE, measured(6, 0.3, 0.01), [], True, False),
        (RULE, measured(6, 0, 5), [], False, False),
        (RULE, measured(138, 0, 50), [], True, False),
        pytest.param(RULE, measured(6, 0, 0.1), measured(6, 0, 5), False, False, id="energy is open"),
        pytest.param(RULE, measured(6, 0, 0.1), measured(5, 5, 0.01), True, True, id="energy lacks a pair"),
        pytest.param(RULE, measured(6, 0, 0.1), measured(2, 0, 5), True, False, id="energy lacks most pairs"),
        pytest.param(Rule(20, 138, 1), measured(22, 5, 0.1), [], True, True, id="measured on past a stop"),
        pytest.param(RULE, [*measured(6, 5, 0.1), (10, 5)], [], False, False, id="a later pair undoes the stop"),
        pytest.param(
            Rule(50, 60, 1), [*measured(50, 2, 2.45), (10, 10.2)], [], False, True, id="clear only between looks"
        ),
        (Rule(6, 92, 1, fixed=True), measured(91, 5, 0.1), [], False, True),
        (Rule(6, 6, 1), measured(6, 0, 5), [], True, False),
    ],
)
def test_when_to_stop(rule, runtime, energy, stop, significant):
    assert decide(rule, {"runtime": runtime, "energy": energy}) == Look(stop, significant)


@pytest.mark.parametrize("overhead_pct", [0, 0.8, 1.5, -5])
def test_the_verdict_is_the_one_that_ended_the_measuring(overhead_pct):
    values = np.random.default_rng(2).normal([100, 100 + overhead_pct], 0.7, (138, 2))
    count, decision = next((n, each) for n in range(139) if (each := decide(RULE, {"runtime": values[:n]})).stop)
    row = only(pairs(*values[:count].T, design=RULE.design.name))
    assert count in RULE.design.looks[:-1]
    assert row["verdict"] in (("higher", "lower") if decision.significant else ("negligible",))
    assert row["ci_low"] < only(pairs(*values[:count].T))["ci_low"]


def test_pairs_beyond_the_cap_widen_the_design():
    assert only(pairs(*np.transpose(measured(12, 0, 1)), design="sequential 5-8"))["design"] == "sequential 5-16"
