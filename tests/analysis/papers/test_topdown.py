import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from patchwatt.analysis.papers import perf_events
from patchwatt.analysis.papers.formulas import read_table, skylake
from patchwatt.analysis.papers.topdown import ppp_pct
from patchwatt.base.errors import UsageError
from tests.support.perf import SKYLAKE_COUNTS, stat_text
from tests.support.pipeline import CommandLine

cli = CommandLine()
# The worked examples of Huerta and Lilja, doi:10.1016/j.tbench.2021.100011.
EXAMPLES = list(csv.DictReader(Path(__file__).with_name("ppp-examples.csv").read_text().splitlines()))
BY_HAND = {
    **{"Frontend Bound": 20, "DSB": 10, "Branch Resteers": 4},
    **{"Bad Speculation": 10, "Branch Mispredicts": 7.5, "Machine Clears": 2.5},
    **{"Retiring": 50, "Microcode Sequencer": 5, "Base": 45},
    **{"Backend Bound": 20, "Memory Bound": 12, "L1 Bound": 5, "L2 Bound": 3, "L3 Bound": 3.5, "DRAM Bound": 3.5},
    **{"Store Bound": 3, "Core Bound": 8, "Divider": 0.8, "Ports Utilization": 12},
}
OWN_TABLE = """name = "Mine"
[events]
CYCLES = "CPU-Cycles"
STALLS = "stalled-cycles-frontend"
[nodes]
Stalled = { clock = "CYCLES", formula = "FORMULA" }
"""


@pytest.fixture
def files(tmp_path):
    def written(pre, post):
        for name, runs in (("pre", pre), ("post", post)):
            text = (
                runs if isinstance(runs, str) else "".join(map(stat_text, runs if isinstance(runs, list) else [runs]))
            )
            (tmp_path / name).write_text(text)
        return tmp_path / "pre", tmp_path / "post"

    return written


def nodes_of(*words):
    (result,) = cli.json("topdown", *words)
    return {node["node"]: node for node in result["nodes"]}


def shares(nodes, key="pre_pct"):
    return {name: node[key] for name, node in nodes.items()}


def test_the_papers_examples_agree_but_for_its_misprint():
    for row in EXAMPLES:
        found = ppp_pct(*(1 + float(row[f"{part}_change_pct"]) / 100 for part in ("metric", "clock")))
        stated = float(row["ppp_stated"]) * (-1 if row["verdict"] == "misprint" else 1)
        assert found == pytest.approx(stated, abs=1 if row["verdict"] == "rounding" else 0.05), row
        if node := skylake().nodes.get(row["metric"].replace(" ", "_")):
            assert node.clock == {"THREAD": "CLKS", "THREAD_ANY": "CORE_CLKS"}[row["clock"]]
    assert len(EXAMPLES) == 23


def test_the_papers_retiring_comes_out_of_two_files(files):
    def counts(retiring, clock):
        given = {"cpu_clk_unhalted.thread_any": clock, "uops_retired.retire_slots": retiring * 2 * clock}
        return SKYLAKE_COUNTS | given | {"int_misc.recovery_cycles_any": 100}

    node = nodes_of(*files(counts(0.09773369, 55924600475776), counts(0.06789046, 81671652350125)))["Retiring"]
    assert (node["change_pct"], node["ppp_pct"]) == pytest.approx((-30.54, -52.43), abs=0.005)
    assert ppp_pct(0.06789046 / 0.09773369, 1.46) == pytest.approx(-52.42, abs=0.005), "with its rounded clock"


def test_every_node_with_smt_off(files):
    nodes = nodes_of(*files(SKYLAKE_COUNTS, SKYLAKE_COUNTS | {"arith.divider_active": 20}))
    assert shares(nodes) == pytest.approx(BY_HAND)
    assert list(nodes) == list(BY_HAND)
    assert shares(nodes, "post_pct") == pytest.approx(BY_HAND | {"Divider": 2, "Ports Utilization": 10})


def test_with_smt_on_slots_are_the_cores_and_each_node_has_its_own_clock(files):
    pre = SKYLAKE_COUNTS | {"cpu_clk_unhalted.thread_any": 2000, "int_misc.recovery_cycles_any": 200}
    both = files(pre, pre | {"cpu_clk_unhalted.thread_any": 4000})
    nodes = nodes_of(*both)
    assert (nodes["Bad Speculation"]["pre_pct"], nodes["Backend Bound"]["pre_pct"]) == pytest.approx((15, 15))
    assert (nodes["Retiring"]["change_pct"], nodes["Retiring"]["ppp_pct"]) == (-50, -75)
    assert (nodes["L1 Bound"]["change_pct"], nodes["L1 Bound"]["ppp_pct"]) == (0, 0)
    assert shares(nodes_of(*both, "--smt", "off"), "post_pct") == pytest.approx(BY_HAND)


def test_events_of_runs_of_different_lengths_meet_per_cycle(files):
    others = [event for event in SKYLAKE_COUNTS if event != "cycles"]
    runs = [{name: SKYLAKE_COUNTS[name] * n for name in ("cycles", event)} for n, event in enumerate(others, 1)]
    assert shares(nodes_of(*files(runs, runs))) == pytest.approx(BY_HAND)


def test_the_passes_collect_every_event_of_the_formulas():
    collected = {*perf_events.IN_EVERY_PASS, *perf_events.SKYLAKE}
    assert set(skylake().events(False)) <= collected
    assert set(skylake().events(True)) <= collected | set(perf_events.SKYLAKE_WITH_SMT)
    assert "cpu/event=0x3c,umask=0x00,any=1" in cli("topdown", "--events", "--smt", "on").out


def test_the_test_is_chosen_by_normality(files):
    normal, skewed = 10**6 + 1000 * stats.norm.ppf(np.linspace(0.1, 0.9, 7)).round(2), [1, 2, 3, 4, 5, 6, 900]
    pre, post = (
        [
            SKYLAKE_COUNTS | {"baclears.any": a + shift * 1000, "idq.ms_uops": b + shift}
            for a, b in zip(normal, skewed, strict=True)
        ]
        for shift in (0, 7)
    )
    (result,) = cli.json("topdown", *files(pre, post))
    found = {row["event"]: (row["test"], row["p_value"]) for row in result["events"]}
    assert found["baclears.any"] == ("t-test", pytest.approx(stats.ttest_ind(normal, normal + 7000).pvalue))
    assert found["idq.ms_uops"] == ("Wilcoxon", pytest.approx(stats.mannwhitneyu(skewed, np.add(skewed, 7)).pvalue))
    assert found["cycles"] == ("Wilcoxon", 1)
    assert result["nodes"][2]["significant_events"] == ["baclears.any"]


def test_what_is_missing_undefined_or_estimated_is_said(files):
    counts = {**SKYLAKE_COUNTS, "mem_load_retired.l1_miss": 0, "arith.divider_active": 0}
    del counts["idq.ms_uops"]
    both = files(stat_text(counts, "25.00"), counts)
    nodes = nodes_of(*both)
    assert (nodes["Base"]["pre_pct"], nodes["Base"]["note"]) == (None, "needs idq.ms_uops")
    assert (nodes["L2 Bound"]["pre_pct"], nodes["L2 Bound"]["note"]) == (None, "its formula divides by zero")
    assert (nodes["Divider"]["pre_pct"], nodes["Divider"]["ppp_pct"]) == (0, None)
    assert "perf's estimates" in cli("topdown", *both).out
    assert len(cli("topdown", *both, "--format", "csv").out.splitlines()) == 1 + len(BY_HAND)


@pytest.mark.parametrize(
    ("pre", "complaint"),
    [
        ({"cycles": 9, "idq_uops_not_delivered.core": 5, "uops_retired.slots": 5}, "Skylake to Comet Lake alone"),
        ("<not supported>;;cycles;0;100.00;;\n", "cycles (not supported)"),
        ({f"{event}:u": count for event, count in SKYLAKE_COUNTS.items()}, "user space alone"),
        ("hello\n", "has no counts"),
        ("PERFILE2", "not the text"),
        (f"{'9' * 400};;cycles;1;100.00;;\n", "too large"),
    ],
)
def test_other_cpus_and_other_files_are_refused(files, pre, complaint):
    assert complaint in cli("topdown", *files(pre, SKYLAKE_COUNTS), expect=2).err


def test_another_cpu_brings_its_own_formulas(files, tmp_path):
    (tmp_path / "mine.toml").write_text(OWN_TABLE.replace("FORMULA", "min(1, max(STALLS, -1) / CYCLES)"))
    both = files({"cycles": 100, "stalled-cycles-frontend": 10}, {"cycles": 125, "stalled-cycles-frontend": 25})
    node = nodes_of(*both, "--formulas", tmp_path / "mine.toml")["Stalled"]
    assert (node["pre_pct"], node["change_pct"], node["ppp_pct"]) == pytest.approx((10, 100, 60))


@pytest.mark.parametrize(
    ("formula", "complaint"),
    [
        *((text, "not allowed") for text in ("abs(STALLS)", "STALLS.real", "9 ** 9", "'a'", "[1][0]", "1e999", "True")),
        ("STALLS +", "not a formula"),
        ("STALS / CYCLES", "uses STALS"),
        ("Stalled + 1", "defined by itself"),
        ("-" * 500 + "1", "longer than"),
        ('1", under = "Stalled', "leads to the top"),
        ('1", colour = "red', "nodes.Stalled.colour"),
    ],
)
def test_a_formula_is_arithmetic_alone(tmp_path, formula, complaint):
    (tmp_path / "mine.toml").write_text(OWN_TABLE.replace("FORMULA", formula))
    with pytest.raises(UsageError, match=complaint):
        read_table(tmp_path / "mine.toml")
