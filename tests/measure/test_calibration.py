import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchwatt.measure.policy import work_for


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
