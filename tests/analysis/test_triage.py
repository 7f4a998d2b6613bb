"""What is worth timing, and the simulation of what that saves."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import triage as simulation
from patchwatt.analysis.estimates import Estimate
from patchwatt.analysis.triage import Why, doubt_about

TINY = Estimate("fork", "fork", "skylake", "negligible", low_pct=0.001, high_pct=0.01, margin_pct=1)


@pytest.mark.parametrize(
    ("changes", "limit_pct", "why"),
    [
        ({}, None, Why.FAR_INSIDE),
        ({"high_pct": 0.5}, 2, Why.FAR_INSIDE),
        ({"high_pct": 0.6}, None, Why.COULD_MATTER),
        ({"high_pct": 0.6}, 50, Why.COULD_MATTER),
        ({"low_pct": -0.6}, None, Why.COULD_MATTER),
        ({"high_pct": 0.6, "margin_pct": 2}, None, Why.FAR_INSIDE),
        ({"high_pct": 0.2}, 0.3, Why.COULD_MATTER),
        ({}, 0, Why.COULD_MATTER),
        ({"low_pct": -0.01, "high_pct": -0.001}, 0, Why.FAR_INSIDE),
        ({"unpriced": ("waiting",)}, None, Why.UNPRICED),
        ({"verdict": "inconclusive"}, None, Why.UNPRICED),
        ({"unpriced": ("waiting",), "high_pct": 9}, None, Why.COULD_MATTER),
        ({"low_pct": None, "high_pct": None, "problem": "it crashed"}, None, Why.NO_ESTIMATE),
        ({"low_pct": None, "high_pct": None, "problem": "no DCCP", "is_skipped": True}, None, Why.CANNOT_RUN),
    ],
)
def test_only_a_fully_priced_estimate_far_inside_is_skipped(changes, limit_pct, why):
    assert doubt_about(replace(TINY, **changes), "a", limit_pct, audit_pct=0) is why
    assert why.is_timed == (why not in (Why.FAR_INSIDE, Why.CANNOT_RUN))


def test_audits_are_a_share_that_only_grows_with_the_setting():
    def audited(audit_pct):
        return {number for number in range(4000) if doubt_about(TINY, str(number), None, audit_pct) is Why.AUDIT}

    assert [len(audited(pct)) for pct in (0, 10, 100)] == [0, pytest.approx(400, abs=60), 4000]
    assert audited(2) < audited(10)


def test_the_simulated_model_is_blind_where_the_paper_reports_no_change_in_instructions():
    fixes = simulation.costly_fixes(np.random.default_rng(1), 7)
    is_reported = np.abs(fixes.truth) > simulation.HARMLESS_PCT[1]
    assert is_reported.sum() == 15
    assert sorted(fixes.truth[(fixes.truth > 1) & (np.abs(fixes.seen) <= simulation.HARMLESS_PCT[1])]) == [1.5, 2.4]


@pytest.mark.machine
def test_the_simulation_saves_nothing_and_misses_nothing_if_every_skip_is_audited():
    everything, some = (simulation.simulate(np.random.default_rng(1), 7, audit_pct).iloc[0] for audit_pct in (100, 0))
    assert (everything["time"], everything["missed"]) == pytest.approx((everything["time, all"], 0))
    assert some["time"] < some["time, all"] / 2
    assert some["missed"] >= 25 * (1 - simulation.UNPRICED_SHARE) - 1e-9
