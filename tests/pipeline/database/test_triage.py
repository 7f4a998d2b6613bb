"""The order of measure jobs, and the model's running error, on made-up rows."""

import pytest

from patchwatt.analysis.estimates import Estimate
from patchwatt.analysis.triage import Why
from patchwatt.base.comparison import Plan, Prefilter
from patchwatt.base.files import hash_of
from patchwatt.kernel.variant import Image, Kernel, Variant
from patchwatt.pipeline.database import backlog, comparisons, estimates, kernels, requests, triage
from patchwatt.pipeline.database.connection import insert
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.requests.submit import start

KERNEL, PLAN = "a" * 64, Plan(("cpu", "fork"), Prefilter.NONE, 100, 5)


def queued(db, name, *whys):
    kernels.save(db, Kernel(id=KERNEL, image=KERNEL), None)
    start(db, comparisons.Comparison(hash_of(name), name, Variant(Image(KERNEL)), Variant(Image(KERNEL), name)), PLAN)
    for benchmark, why in zip(PLAN.benchmarks, whys, strict=False):
        row = {"comparison_id": hash_of(name), "plan_id": PLAN.id, "benchmark": benchmark, "why": why.value}
        insert(db, "triage", row)
    return hash_of(name)


def checked(db, name, estimated, measured, error=0.5, why=Why.COULD_MATTER, **columns):
    low, high = sorted((estimated / 2, estimated * 2))
    estimate = Estimate("cpu", "op", "skylake", overhead_pct=estimated, low_pct=low, high_pct=high)
    estimates.save(db, comparison_id := queued(db, name, why), PLAN.id, [estimate])
    verdict = "inconclusive" if abs(measured) <= error else "higher" if measured > 0 else "lower"
    row = {"comparison_id": comparison_id, "benchmark": "cpu", "metric": "runtime", "verdict": verdict}
    row |= {"overhead_pct": measured, "ci_low": measured - error, "ci_high": measured + error, "margin_pct": 1}
    row |= {"n_pre": 6, "n_post": 6, "method": "", "design": "fixed", "family": "", "control": False}
    insert(db, "verdicts", row | {"machine": "kvm on lab", "mode": "kvm"} | columns)
    return triage.checks(db, comparison_id)


def test_what_could_matter_is_measured_first_and_audits_last(db):
    whys = {
        "audit": [Why.AUDIT, Why.FAR_INSIDE],
        "unestimated": [],
        "unpriced": [Why.UNPRICED],
        "costly": [Why.FAR_INSIDE, Why.COULD_MATTER],
    }
    for name, each in whys.items():
        request = requests.for_comparisons(db, "sweep", name, PLAN.id, {queued(db, name, *each): name})
        requests.set_state(db, request, "active")
    waiting = backlog.waiting(db, backlog.EVERYTHING, [Kind.MEASURE], 10)
    assert [job.name for job in waiting] == ["costly", "unpriced", "unestimated", "audit"]


@pytest.mark.parametrize(
    "columns", [{"mode": "emulated"}, {"metric": "energy"}, {"control": True}, {"confirmation": "layout effect"}]
)
def test_only_a_changes_runtime_on_hardware_checks_an_estimate(db, columns):
    assert checked(db, "fix", 4, 4, **columns) == triage.model_errors(db) == []


def test_the_running_error_judges_only_clear_effects_and_counts_a_wrong_sign_as_worst(db):
    found = {
        name: (check.agrees, check.is_judged, check.factor, check.is_missed_cost)
        for name, *figures in [
            ("low", 4, 6),
            ("high", -30, -10),
            ("wrong sign", -3, 3),
            ("noisy", 2, 5, 4.5),
            ("false alarm", 8, 0),
            ("clean audit", 0.01, 0.1, 0.5, Why.AUDIT),
            ("missed", 0.01, 1.2, 0.5, Why.AUDIT),
        ]
        for check in checked(db, name, *figures)
    }
    assert found == {
        "low": (True, True, 1.5, False),
        "high": (False, True, 3, False),
        "wrong sign": (False, True, None, False),
        "noisy": (True, False, None, False),
        "false alarm": (False, False, None, False),
        "clean audit": (True, False, None, False),
        "missed": (False, False, None, True),
    }
    checked(db, "elsewhere", 0, 3, machine="native on other", mode="native")
    assert [tuple(vars(each).values()) for each in triage.model_errors(db)] == [
        ("kvm on lab", "skylake", 7, 3, 3, 3, 2, 1),
        ("native on other", "skylake", 1, 0, 1, None, 0, 0),
    ]
