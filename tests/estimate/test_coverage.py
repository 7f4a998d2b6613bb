"""What the benchmarks execute, and a workload of one's own, on the stand-in kernel."""

import pytest

from patchwatt.estimate.heat_map import FileHeat, HeatMap, Subsystem, coverage_of
from tests.support import tiny
from tests.support.pipeline import CommandLine

SHOP = """command = ["play", "sock", "-ops", "{work}"]\ndone = '(\\d+)'\nwork = 20\nunit = "order"\n"""


def test_lines_are_counted_once_for_each_benchmark_that_runs_them():
    files = {
        "fs/ext4/inode.c": FileHeat([1, 2, 3], {1: [500, 100], 2: [99, 900], 3: [0, 7]}),
        "fs/ext4/more/dir.c": FileHeat([7], {}),
        "arch/x86/kvm/x86.c": FileHeat([1, 2], {}),
    }
    coverage = coverage_of(HeatMap(["fork", "io"], [], [], files), threshold=100)
    assert (coverage.lines, coverage.executed, coverage.by_benchmark) == (6, 2, {"fork": 1, "io": 2})
    assert coverage.subsystems == [Subsystem("fs/ext4", 4, 2, ("io", "fork")), Subsystem("arch/x86/kvm", 2, 0, ())]


def test_the_plain_list_starts_no_database_and_says_how_to_count(tmp_path):
    cli = CommandLine()
    rows = {row["name"]: row for row in cli.json("benchmarks", "paper")}
    assert (rows["our-apache"]["substitute_for"], rows["fork"]["substitute_for"]) == ("apache", None)
    assert {row["emulated_lines"] for row in rows.values()} == {None}
    assert "--ref REF" in " ".join(cli("benchmarks").out.split())
    assert not (tmp_path / "home").exists()


@pytest.mark.machine
def test_coverage_is_counted_on_demand_and_then_stored(cli, linux):
    assert "No kernel's coverage" in cli("benchmarks").out
    table = cli("benchmarks", "fork", "sock", "sctp", "--tree", linux.path, "--ref", "v6.1").out
    assert "sctp: skipped: the kernel lacks sctp (CONFIG_IP_SCTP)" in table
    assert "Counted in emulation on 6.1.0" in table
    lines = {row["name"]: row["emulated_lines"] for row in cli.json("benchmarks")}
    assert {name for name, count in lines.items() if count is not None} == {"fork", "sock"}
    most_by = {row["subsystem"]: row["most_by"] for row in cli.json("benchmarks", "--subsystems")}
    assert (most_by["net/core"], most_by["kernel"], most_by["ipc"]) == ("sock", "fork", None)


@pytest.mark.machine
def test_a_workload_goes_through_the_prefilter_beside_a_skipped_benchmark(cli, linux, tmp_path):
    (file := tmp_path / "shop.toml").write_text(SHOP)
    sides = ("--tree", linux.path, "--pre", "v6.1", "--post", linux.commit(tiny.HOT_FIX))
    found = cli.json("prefilter", *sides, "--workload", file, "--benchmark", "own", "--benchmark", "sctp")
    rows = {row["name"]: row for row in found["benchmarks"]}
    assert (found["outcome"], rows["shop"]["selected"], rows["sctp"]["selected"]) == ("exercised", True, False)
    assert "CONFIG_IP_SCTP" in rows["sctp"]["reason"]
