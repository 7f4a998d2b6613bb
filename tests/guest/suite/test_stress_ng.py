from pathlib import Path

import pytest

from patchwatt.base.errors import UsageError
from patchwatt.guest.protocol import Reply
from patchwatt.guest.suite.benchmark import Run
from patchwatt.guest.suite.catalog import load_benchmarks, select

RECORDED = Path(__file__).with_name("recorded")
REPORT = (RECORDED / "fork.yaml").read_text()
FORK = load_benchmarks()["fork"]


def report_of(count):
    return REPORT.replace("bogo-ops: 500\n", f"bogo-ops: {count}\n")


@pytest.mark.parametrize(
    ("status", "report", "expected"),
    [
        (0, report_of(50000), Run(50000, None)),
        (0, report_of(50001), Run(50001, None)),
        (0, report_of(50000).replace("release: 6.1.176", "release: 6.1: [odd"), Run(50000, None)),
        (0, report_of(31000), Run(31000, "stress-ng did 31000 of 50000 operations")),
        (0, report_of(0), Run(0, "stress-ng did 0 of 50000 operations")),
        (0, report_of("many"), Run(None, "stress-ng reported no count of its work")),
        (0, REPORT.replace("stressor: fork", "stressor: pipe"), Run(None, "stress-ng reported no count of its work")),
        (0, "", Run(None, "stress-ng reported no count of its work")),
        (2, report_of(50000), Run(50000, "stress-ng exited with status 2 (the stressor failed)")),
        (-9, "", Run(None, "stress-ng was killed by signal 9")),
    ],
    ids=["exact", "over", "odd release", "short", "zero", "garbled", "other stressor", "empty", "failed", "killed"],
)
def test_work_is_verified(status, report, expected):
    assert FORK.verify(Reply(status, "", report), 50000) == expected


def test_a_skipped_stressor_is_invalid_and_says_why():
    result = Reply(0, (RECORDED / "dccp.output").read_text(), (RECORDED / "dccp.yaml").read_text())
    run = select(["dccp"])[0].verify(result, 5)
    assert run.work is None
    assert "DCCP protocol not supported" in run.problem


def test_the_limit_follows_its_stressor():
    assert FORK.command(7)[:5] == ["stress-ng", "--fork", "1", "--fork-ops", "7"]


@pytest.mark.parametrize("work", [0, -1, 10**9])
def test_work_that_stress_ng_would_misread_is_refused(work):
    with pytest.raises(UsageError):
        FORK.command(work)


@pytest.mark.parametrize(("work", "asked"), [(1, 16), (16, 16), (400, 400), (1024, 1024), (1025, 1040)])
def test_pthread_never_ends_on_a_lone_thread(work, asked):
    assert select(["pthread"])[0].command(work)[4] == str(asked)


def test_the_real_stress_ng_is_understood(agent):
    run = agent.run(FORK, 5)
    assert run.problem is None
    assert run.work >= 5
