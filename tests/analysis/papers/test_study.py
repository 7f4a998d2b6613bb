import csv
import io

import pandas as pd
import pytest

from patchwatt.analysis.papers.topdown import counter_table
from tests.support.pipeline import CommandLine
from tests.support.samples import effect

cli = CommandLine()


def result(runtime_pct, energy_pct, sem_pct=0.1, **columns):
    return effect(runtime_pct, sem_pct, **columns).assign(joules=effect(energy_pct, sem_pct)["seconds"])


def test_a_samples_file_is_studied_by_machine_and_without_its_controls(tmp_path):
    planted = {"a": (4, 4), "b": (8, 6), "c": (0, 2), "d": (-8, -2), "e": (40, 22)}
    samples = [result(*pair, benchmark=name, machine="i7", control=False) for name, pair in planted.items()]
    samples += [result(0.5, 0.5, comparison="tiny", machine="i7", control=False)]
    samples += [result(5, -5, comparison="self", machine="i7", control=True)]
    samples += [effect(5, 0.1, comparison="elsewhere", machine="no meter", control=False)]
    pd.concat(samples).to_csv(file := tmp_path / "samples.csv", index=False)

    i7, other = cli.json("study", file)["sections"]
    assert (i7["comparisons"], i7["significant_comparisons"], i7["results"]) == (2, 1, 6)
    assert (i7["significant_in"], i7["in_one_metric_pct"]) == ({"both": 4, "runtime only": 0, "energy only": 1}, 20)
    assert i7["power"] == {"higher": 2, "lower": 2, "negligible": 2, "inconclusive": 0}
    for fit, count in ((i7["fit"]["overall"], 5), (i7["fit"]["small"], 4)):
        assert (fit["n"], fit["slope"], fit["intercept"], fit["pearson_r"]) == pytest.approx((count, 0.5, 2, 1))
    assert (other["results"], other["without_energy"], other["significant_comparisons"]) == (0, 1, 1)
    assert "Energy: not measured" in cli("study", file).out

    rows = csv.DictReader(io.StringIO(cli("study", file, "--mann-whitney", "--format", "csv").out))
    by_the_paper = {row["quantity"]: row["value"] for row in rows if row["place"] == "i7"}
    assert (by_the_paper["significant"], by_the_paper["significant_in/both"]) == ("6", "5")


def test_the_papers_own_tables_can_be_studied():
    assert "overall 322 0.841 1.758 0.992" in " ".join(cli("study", "--published").out.split())


def test_counters_are_per_unit_of_work_by_boot_and_without_the_cycles_that_tracing_slowed():
    def run(side, boot, number, work, counts):
        about = {"side": side, "boot": boot, "pass": number, "work": work}
        return [about | {"event": event, "value": value * work} for event, value in counts.items()]

    rows = []
    for side, boot, cycles in (("pre", 1, 99), ("pre", 2, 101), ("post", 3, 110), ("post", 4, 110)):
        rows += run(side, boot, 1, boot, {"cycles": 500, "raw_syscalls:sys_enter": 0})
        rows += run(side, boot, 2, boot, {"cycles": cycles - 1}) + run(side, boot, 3, 7, {"cycles": cycles + 1})
    found = {row.event: vars(row) for row in counter_table(pd.DataFrame(rows))}
    assert [found["cycles"][key] for key in ("change_pct", "sem_pct", "n_pre")] == pytest.approx([10, 1.1, 2])
    assert (found["cycles"]["p_value"], found["raw_syscalls:sys_enter"]["change_pct"]) == (None, None)
