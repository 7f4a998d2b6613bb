import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchwatt.measure.policy import drift_of, work_for


@given(st.floats(1e-7, 0.1), st.floats(0, 0.5), st.integers(1, 1000))
def test_the_work_fills_the_run_and_finding_it_is_cheap(per_unit, start_up, declared):
    trials = []
    work = work_for(20, declared, 10**12, lambda work: trials.append(start_up + work * per_unit) or trials[-1])
    assert start_up + work * per_unit == pytest.approx(20, rel=0.06)
    assert sum(trials) < 20 + 2 * declared * per_unit


def test_the_work_stays_within_what_the_benchmark_can_do():
    assert work_for(20, 10, 5000, lambda work: work * 1e-6) == 5000
    assert work_for(1, 10, 5000, lambda work: work * 30.0) == 1


def test_a_benchmark_that_fails_has_no_calibration():
    assert work_for(20, 10, 10**9, lambda work: None if work > 1000 else work * 1e-6) is None


def control(level, spread=0.005):
    return [level * (1 + spread * sign) for sign in (1, -1) * 6]


def test_a_steady_machine_and_a_first_control_have_no_drift():
    assert drift_of([control(1)], 3) is None
    assert drift_of([control(1), control(1.01), control(0.99), control(1.025)], 3) is None


def test_a_slow_creep_is_judged_by_the_first_controls():
    assert "+5.0 %" in drift_of([control(1), control(1), *(control(1 + step / 100) for step in range(6))], 3)


def test_a_machine_that_was_always_noisy_does_not_drift_by_chance():
    assert drift_of([control(1, 0.08), control(1.05, 0.08)], 3) is None


def test_a_machine_that_has_become_noisy_drifts():
    assert "varies by 6.3 %" in drift_of([control(1), control(1, 0.06)], 3)
