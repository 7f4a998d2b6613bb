import numpy as np
import pandas as pd
import pytest
from scipy import stats

from patchwatt.analysis.results import VERDICT_COLUMNS, Verdict
from patchwatt.analysis.verdicts import verdicts
from tests.support.samples import POST, PRE, effect, only, pairs, rows, runs

pytestmark = pytest.mark.filterwarnings("error")


def test_noise_is_not_a_regression():
    row = only(runs(PRE, POST))
    assert row["overhead_pct"] == pytest.approx(100 * (10.24 / 10.10 - 1))
    assert row["p_mannwhitney"] == pytest.approx(0.548, abs=5e-4)
    assert (row["metric"], row["verdict"], row["n_pre"], row["n_post"]) == ("runtime", "inconclusive", 5, 5)
    assert (row["method"], row["n_pairs"], row["setting"]) == ("Welch t on independent runs, 99 % interval", None, None)
    assert (row["mean_overhead_pct"], row["mannwhitney_significant"]) == (pytest.approx(1.39, abs=5e-3), False)
    assert row["mean_sem_pct"] == pytest.approx(101.39 * np.hypot(stats.sem(PRE) / 10.1, stats.sem(POST) / 10.24), 1e-3)
    assert "±1 % margin" in row["note"]
    assert "counts as independent" in row["note"]


@pytest.mark.parametrize(("make", "amount"), [(runs, "1 run"), (pairs, "1 pair")])
def test_one_run_a_side_has_no_spread(make, amount):
    row = only(make([10.0], [10.4]))
    assert row["overhead_pct"] == pytest.approx(4)
    assert (row["n_pre"], row["n_post"], row["verdict"]) == (1, 1, "inconclusive")
    assert (row["sem_pct"], row["ci_low"], row["ci_high"], row["mean_sem_pct"], row["q_value"]) == (None,) * 5
    assert not row["mannwhitney_significant"]
    assert f"only {amount}" in row["note"]


def test_blocks_give_the_paired_t_interval_on_log_ratios():
    row = only(pairs(PRE, POST))
    expected = stats.ttest_rel(np.log(POST), np.log(PRE)).confidence_interval(0.99)
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(100 * np.expm1(expected))
    ratio = stats.gmean(POST) / stats.gmean(PRE)
    assert row["overhead_pct"] == pytest.approx(100 * (ratio - 1))
    assert row["sem_pct"] == pytest.approx(100 * ratio * stats.sem(np.log(POST) - np.log(PRE)))
    assert row["p_value"] == pytest.approx(stats.ttest_rel(np.log(POST), np.log(PRE)).pvalue)
    assert (row["method"], row["n_pairs"]) == ("paired t on boots, 10 % trimmed, 99 % interval", 5)


def test_without_blocks_the_interval_is_welchs():
    pre, post = np.array(PRE), np.array([*POST, 11.9, 9.1])
    row = only(runs(pre, post, boot=range(12)))
    reach = stats.ttest_ind(post / post.mean(), pre / pre.mean(), equal_var=False).confidence_interval(0.99)
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(100 * (post.mean() / pre.mean() * np.exp(reach) - 1))
    assert row["method"] == "Welch t on boots, 99 % interval"


@pytest.mark.parametrize("kept", [["boot"], ["block"], ["boot", "block"]])
def test_more_runs_in_a_boot_are_not_more_evidence(kept):
    once = pairs(PRE, POST).drop(columns=list({"boot", "block"} - set(kept)))
    few, many = only(once), only(pd.concat([once] * 30))
    assert (many["ci_low"], many["ci_high"]) == pytest.approx((few["ci_low"], few["ci_high"]))
    assert many["n_pre"] == 150


def test_blocks_inside_one_boot_are_not_pairs_of_boots():
    row = only(pairs(PRE, np.array(PRE) * 2).assign(boot=["a"] * 5 + ["b"] * 5))
    assert row["verdict"] == "inconclusive"
    assert "only 1 boot" in row["note"]


def test_blocks_that_pair_nothing_fall_back_to_welch():
    assert only(runs(PRE, POST, block=range(10)))["method"] == "Welch t on boots, 99 % interval"


def test_an_incomplete_pair_is_left_out():
    row = only(pairs([*PRE, 99], POST))
    assert row | {"note": None} == only(pairs(PRE, POST)) | {"note": None}
    assert "1 run from incomplete pairs" in row["note"]


@pytest.mark.parametrize(
    ("factor", "margin_pct", "verdict"),
    [
        (1.05, 1, "higher"),
        (0.95, 1, "lower"),
        (1.005, 1, "negligible"),
        (1.005, 0.1, "higher"),
        (1, 1e-3, "inconclusive"),
    ],
)
def test_the_verdict_follows_the_interval(factor, margin_pct, verdict):
    post = np.array(PRE) * factor + [0.001, -0.001, 0.002, 0, -0.002]
    assert only(pairs(PRE, post), margin_pct=margin_pct)["verdict"] == verdict


def test_one_slow_boot_is_trimmed_from_the_overhead_but_not_from_its_interval():
    post = 10 * np.exp([*np.linspace(-0.002, 0.002, 19), 1])
    row, logs = only(pairs([10] * 20, post)), np.log(post / 10)
    assert row["overhead_pct"] == pytest.approx(100 * np.expm1(stats.trim_mean(logs, 0.1)))
    assert row["sem_pct"] == pytest.approx(100 * stats.mstats.trimmed_stde(logs), rel=0.02)
    assert (row["verdict"], row["mean_overhead_pct"]) == ("inconclusive", pytest.approx(10 * (post.mean() - 10)))
    assert row["ci_high"] == pytest.approx(100 * np.expm1(stats.ttest_1samp(logs, 0).confidence_interval(0.99).high))
    assert "a cost that strikes rarely" in row["note"]


@pytest.mark.parametrize(("factor", "verdict"), [(1.05, "higher"), (0.95, "inconclusive")])
def test_rare_slow_boots_leave_a_cost_standing_but_not_a_gain(factor, verdict):
    row = only(pairs([10] * 20, 10 * factor * np.exp([*np.linspace(-0.002, 0.002, 19), 1.5])))
    assert (row["verdict"], row["p_value"] < 0.01) == (verdict, verdict == "higher")


def test_six_noisy_pairs_show_a_tenfold_cost_even_in_a_large_family():
    pti = pairs([1.0, 1.4, 0.8, 1.1, 0.9, 1.6], [12, 9.5, 11, 8.1, 14, 10], comparison="pti=on")
    harmless = effect(1, 3)
    found = rows(pti, harmless.merge(pd.Series(map(str, range(100)), name="name"), "cross").eval("comparison = name"))
    assert [(row["comparison"], row["family_size"]) for row in found if row["verdict"] == "higher"] == [("pti=on", 101)]


@pytest.mark.parametrize(
    ("watts_pct", "verdict", "energy_verdict"), [(0, "negligible", "higher"), (-100 / 11, "lower", "negligible")]
)
def test_power_tells_whether_energy_follows_time(watts_pct, verdict, energy_verdict):
    samples = effect(10, 0.05)
    runtime, energy = rows(samples.assign(joules=samples["seconds"] * effect(watts_pct, 0.02)["seconds"]))
    assert (runtime["verdict"], runtime["power_pct"], runtime["power_verdict"]) == ("higher", None, None)
    assert (energy["verdict"], energy["power_verdict"]) == (energy_verdict, verdict)
    assert energy["power_ci_low"] < energy["power_pct"] == pytest.approx(watts_pct, abs=1e-9)


@pytest.mark.parametrize("make", [runs, pairs])
@pytest.mark.parametrize(("post", "overhead", "verdict"), [(10, 0, "negligible"), (11, 10, "higher")])
def test_constant_values(make, post, overhead, verdict):
    row = only(make([10] * 5, [post] * 5))
    assert [row["ci_low"], row["overhead_pct"], row["ci_high"]] == pytest.approx([overhead] * 3)
    assert row["verdict"] == verdict
    assert (row["p_mannwhitney"] == 1) == (post == 10)
    assert "no width" in row["note"]


@pytest.mark.parametrize("make", [runs, pairs])
@pytest.mark.parametrize("post", [10.0, 10.2])
def test_a_few_rounded_values_prove_nothing(make, post):
    row = only(make([10.0] * 2, [post] * 2))
    assert row["overhead_pct"] == pytest.approx(10 * (post - 10))
    assert (row["verdict"], row["ci_low"], row["p_value"]) == ("inconclusive", None, None)
    assert "may be rounding" in row["note"]


@pytest.mark.parametrize("make", [runs, pairs])
@pytest.mark.parametrize(("pre", "post", "absent"), [(PRE, [], "post"), ([], POST, "pre")])
def test_a_missing_side(make, pre, post, absent):
    row = only(make(pre, post))
    assert (row["n_pre"], row["n_post"], row["verdict"]) == (len(pre), len(post), "inconclusive")
    assert (row["overhead_pct"], row["p_mannwhitney"]) == (None, None)
    assert f"no {absent} run" in row["note"]


def test_sides_that_share_no_setting_are_not_compared():
    row = only(pairs([8, 8.1], [9.2, 9.3], setting=["stress-ng 0.14.02"] * 2 + ["stress-ng 0.17.01"] * 2))
    assert (row["verdict"], row["n_pre"], row["n_post"]) == ("inconclusive", 2, 2)
    assert (row["overhead_pct"], row["ci_low"], row["p_mannwhitney"], row["setting"]) == (None,) * 4
    assert 'pre ran in "stress-ng 0.14.02" and post in "stress-ng 0.17.01"' in row["note"]


def test_settings_are_never_pooled():
    parts = [
        pairs(PRE, POST, setting=None),
        pairs(POST, PRE, setting="emulated x", mode="emulated"),
        pairs(PRE, [], setting="kvm"),
    ]
    found = rows(pd.concat(parts))
    alone = {"q_value": None, "family_size": None}
    assert [row | alone for row in found] == [only(part) | alone for part in parts]
    assert ["says little about hardware" in row["note"] for row in found] == [False, True, False]


def test_metrics_are_per_unit_of_work():
    found = rows(pairs([10] * 3, [10] * 3, joules=[50] * 3 + [45] * 3, work=[100] * 3 + [80] * 3))
    assert {row["metric"]: row["overhead_pct"] for row in found} == pytest.approx({"runtime": 25, "energy": 12.5})


def test_runs_without_work_are_not_mixed_with_runs_per_unit():
    row = only(runs([10, 10, 10], [11, 11], work=[5, 5, None, 5, 5]))
    assert (row["overhead_pct"], row["n_pre"]) == (pytest.approx(10), 2)
    assert "1 run without a count of work" in row["note"]


def test_energy_rows_exist_only_where_there_is_energy():
    partly = pairs(PRE, POST, joules=[None, 5, 5, 5, 5, 6, 6, 6, 6, 6])
    runtime, energy, other = rows(pd.concat([partly, pairs(PRE, POST, joules=None, benchmark="pipe")]))
    assert (runtime["n_pairs"], energy["n_pairs"], energy["overhead_pct"]) == (5, 4, pytest.approx(20))
    assert "1 run without energy" in energy["note"]
    assert (other["benchmark"], other["metric"]) == ("pipe", "runtime")


def test_no_samples_give_no_rows():
    result = verdicts(pd.DataFrame(), 1)
    assert (len(result), list(result)) == (0, list(VERDICT_COLUMNS))


@pytest.mark.parametrize("column", [{"joules": 0}, {"work": np.inf}, {"side": "after"}, {"design": "other"}])
def test_impossible_samples_are_refused(column):
    with pytest.raises(ValueError, match="must be"):
        verdicts(runs(PRE, POST, **column), 1)


@pytest.mark.parametrize(("columns", "lacks_boots"), [({}, True), ({"block": range(10)}, False)])
def test_a_verdict_knows_whether_its_runs_had_boots(columns, lacks_boots):
    assert Verdict(**only(runs(PRE, POST, **columns))).lacks_boots is lacks_boots
