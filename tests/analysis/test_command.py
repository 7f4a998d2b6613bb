"""What users of other tools have reported, through `patchwatt analyze FILE`."""

import pytest

from tests.support.pipeline import CommandLine
from tests.support.samples import POST, PRE, pairs, runs

cli = CommandLine()


@pytest.fixture
def analyze(tmp_path):
    def analyze(pre, post):
        path = tmp_path / "samples.csv"
        runs(pre, post).to_csv(path, index=False)
        (row,) = cli.json("analyze", path)
        return row, " ".join(cli("analyze", path).out.split())

    return analyze


def test_one_run_is_not_presented_as_certain(analyze):
    row, table = analyze([10.0], [10.4])
    assert (row["overhead_pct"], row["n_pre"], row["n_post"]) == (pytest.approx(4), 1, 1)
    assert (row["sem_pct"], row["ci_low"], row["ci_high"], row["verdict"]) == (None, None, None, "inconclusive")
    assert "fork runtime +4.00% unknown - inconclusive [1] - +4.00 unknown 1.000 1 " in table


def test_noise_is_not_reported_as_a_regression(analyze):
    row, table = analyze(PRE, POST)
    # Of the 252 ways to rank five runs against five, 69 have U <= 9.
    assert (row["p_mannwhitney"], row["verdict"]) == (pytest.approx(2 * 69 / 252), "inconclusive")
    assert "fork runtime +1.39%" in table
    assert " 0.548 5 " in table


def test_a_regression_names_its_benchmark_and_metric(analyze):
    row, table = analyze(PRE, [seconds + 2 for seconds in PRE])
    assert (row["benchmark"], row["metric"], row["verdict"]) == ("fork", "runtime", "higher")
    assert "fork runtime +19.8%" in table


def test_failed_runs_do_not_pass_the_gate(tmp_path):
    runs(PRE, [0.06, 0.05, 0.06, 0.07, 0.06], exit_status=[0] * 5 + [1] * 5).to_csv(tmp_path / "runs.csv")
    assert "runs failed" in cli("analyze", tmp_path / "runs.csv", "--fail-above", 2, expect=2).err


def test_a_cost_in_one_boot_of_twelve_does_not_pass_the_gate(tmp_path):
    post = [10.01, 9.99, 10.02, 9.98] * 11 + [20] * 4
    pairs([10] * 48, post).to_csv(tmp_path / "runs.csv")
    (row,) = cli.json("analyze", tmp_path / "runs.csv", "--fail-above", 2, expect=4)
    assert (row["verdict"], row["mean_overhead_pct"]) == ("inconclusive", pytest.approx(100 / 12))
    assert row["ci_high"] > row["mean_overhead_pct"]
