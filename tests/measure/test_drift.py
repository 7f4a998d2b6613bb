from patchwatt.measure.policy import drift_of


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
