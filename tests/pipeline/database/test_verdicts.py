from itertools import groupby
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest

from patchwatt.analysis.verdicts import verdicts as verdicts_of
from patchwatt.kernel.variant import Image, Variant
from patchwatt.pipeline.database import comparisons, verdicts
from patchwatt.pipeline.database.connection import insert
from patchwatt.pipeline.jobs import analyze
from patchwatt.pipeline.results.verdicts import current_verdicts, refresh, rows_of, stored_samples
from tests.support.samples import effect

pytestmark = pytest.mark.machine

HASH = "a" * 64
SETTINGS = {"1" * 64: "kvm on desk (stress-ng 0.14.02)", "2" * 64: "kvm on desk (stress-ng 0.17.01)"}
OLD, NEW = SETTINGS


@pytest.fixture
def context(db, job_id):
    for setting_id, label in SETTINGS.items():
        facts = {"machine": "desk", "mode": "kvm", "host_kernel": "6.1", "benchmark_version": "1"}
        insert(db, "settings", {"id": setting_id, "label": label} | facts)
    return SimpleNamespace(db=db, settings=SimpleNamespace(margin_pct=1))


def measure(db, number, samples, post_setting=OLD):
    """Boot option `number` against none, on one kernel. Option 0 is the control."""
    ids = {"comparison_id": f"{number:064}" if number else HASH, "kernel_id": HASH}
    variants = Variant(Image(HASH)), Variant(Image(HASH), str(number))
    if number:
        comparisons.add(db, comparisons.Comparison(ids["comparison_id"], f"option={number}", *variants))
    wanted = samples.filter(["benchmark", "side", "seconds", "joules", "block"])
    for run in wanted.eval("block = block + 1").to_dict("records"):
        setting = {"setting_id": post_setting if run["side"] == "post" else OLD}
        setting["energy_missing"] = None if "joules" in run else "no RAPL"
        insert(db, "samples", run | ids | setting | {"id": uuid4(), "boot": uuid4(), "work": 1})
    return ids["comparison_id"]


def run_job(context, comparison_id):
    with context.db.transaction():
        analyze.run(context, SimpleNamespace(comparison_id=comparison_id)).save()


def test_stored_verdicts_follow_their_family_and_agree_with_an_export(db, context):
    borderline = measure(db, 1, effect(4.3, 1))
    run_job(context, borderline)
    assert [(row.verdict, row.noise_floor_pct) for row in verdicts.of(db, borderline)] == [("higher", None)]

    measure(db, 0, effect(2, 1))
    measure(db, 3, effect(15, 1), post_setting=NEW)
    for benchmark in "abcdef":
        harmless = measure(db, 2, effect(0.1, 1, benchmark=benchmark))
    run_job(context, harmless)
    (row,) = verdicts.of(db, borderline)
    assert (row.verdict, row.family, row.family_size) == (
        "inconclusive",
        "all boot options of kernel aaaaaaaa",
        7,
    )

    stored = list(map(vars, current_verdicts(db, 1, 1)))
    assert stored == [pytest.approx(row) for row in rows_of(verdicts_of(stored_samples(db), 1))]
    assert (stored[0]["family"], stored[1]["noise_floor_pct"]) == ("the benchmarks of control", pytest.approx(4))
    assert all(word in stored[-1]["note"] for word in ("Not comparable", "0.14.02", "0.17.01"))


def test_only_new_samples_or_another_method_or_margin_are_analyzed_again(db, context):
    def analyzed_again():
        before = {row["id"] for row in db.execute("select id from verdicts")}
        refresh(db, context.settings.margin_pct)
        return {row["comparison_id"] for row in db.execute("select * from verdicts") if row["id"] not in before}

    one, other = measure(db, 1, effect(2, 0.1)), measure(db, 2, effect(2, 0.1))
    assert analyzed_again() == {one, other}
    assert [row.verdict for row in current_verdicts(db, 1, 5)] == ["negligible"] * 2
    assert analyzed_again() == set(), "a margin that was only tried leaves nothing behind"
    measure(db, 2, effect(2, 0.1, benchmark="pipe"))
    assert (verdicts.outdated(db, 1), verdicts.outdated(db, 2)) == ({other: 24}, {one: 12, other: 24})
    assert analyzed_again() == {other}
    db.execute("update analyses set method = 'another' where comparison_id = %s", [one])
    assert (verdicts.are_of_another_method(db), analyzed_again()) == (True, {one})


def test_each_job_leaves_the_verdicts_of_one_whole_correction_and_writes_few_rows(db, context):
    random, seen = np.random.default_rng(4), {}
    # Borderline costs are overturned as harmless results come in, and stand again as more costs do.
    for number, (overhead, benchmarks) in enumerate([(4.3, "a"), (0, "abcdefghi"), (5, "abc"), (0, "a")], 1):
        samples = pd.concat(effect(overhead + random.normal(0, 0.05), 1, benchmark=name) for name in benchmarks)
        samples["joules"] = samples["seconds"] ** 2
        written = {row["id"]: row for row in db.execute("select id, xmin::text, verdict, power_verdict from verdicts")}
        run_job(context, measure(db, number, samples))
        whole = rows_of(verdicts_of(stored_samples(db), 1))
        assert list(map(vars, verdicts.every(db))) == [pytest.approx(row) for row in whole]
        for row in db.execute("select id, xmin::text, verdict, power_verdict from verdicts"):
            old = written.get(row["id"], row)
            assert (old["xmin"] != row["xmin"]) == (old | {"xmin": 0} != row | {"xmin": 0})
            seen.setdefault(row["id"], []).append(row["verdict"])
    assert ["higher", "inconclusive", "higher"] in [[verdict for verdict, _ in groupby(each)] for each in seen.values()]


def test_stored_samples_keep_their_text_and_digits(db, context):
    names = ["NA", 'a,"b"\nc', "007", "café"]
    for number, name in enumerate(names, 1):
        measure(db, number, effect(1 / 3, 0.1, benchmark=name))
    stored = stored_samples(db)
    assert list(stored["benchmark"].unique()) == names
    assert list(stored["seconds"]) == list(effect(1 / 3, 0.1)["seconds"]) * len(names)
    assert stored[["joules", "layout"]].isna().all(axis=None)
    assert list(stored_samples(db, [])) == list(stored)
