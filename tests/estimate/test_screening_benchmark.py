"""The screening benchmark, from its first phase to its summary, on the stand-in kernel."""

import pytest

from benchmarks.screening.changes import Change, Changes
from benchmarks.screening.phases import PHASES, Sizes, run_phases
from benchmarks.screening.record import Record
from benchmarks.screening.summary import summary
from benchmarks.screening.tiers import Tiers
from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import comparisons
from tests.support import tiny


@pytest.mark.machine
def test_every_phase_gives_its_figures(cli, linux, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHWATT_BENCHMARKS", "fork,sock")
    monkeypatch.setenv("PATCHWATT_THRESHOLD", "10")
    hot = tiny.Edit("fork: count twice", "kernel/fork.c", "children++", "children += 2")
    edits = {"broken": tiny.DOES_NOT_COMPILE, "cold": tiny.COLD_FIX, "unbuilt": tiny.UNBUILT_FIX, "CVE-2099-1": hot}
    *drawn, fix = (Change(name, linux.base, linux.commit(edit, parent=linux.base)) for name, edit in edits.items())
    record = Record(tmp_path / "results.json")
    record.entry("setup")
    with open_context(load_settings()) as context:
        tiers = Tiers(context, record, Changes(linux.path, drawn, [fix]))
        run_phases(tiers, PHASES, Sizes(tiers=3, bulk=3, timed_in_build=1, timed_outside=1, recall=1))
        assert comparisons.ruled_out(context.db, record.entry("changes", fix.name)["id"], tiers.plan.id) == {"sock"}
    saved = Record(record.file).results
    assert saved["phases"]["baselines"] == {"in the build": ["cold"], "outside the build": ["unbuilt"]}
    assert [saved["gdb seconds"][name]["has breakpoints"] for name in ("cold", "unbuilt")] == [True, False]
    text = "\n".join(summary(saved))
    for line in (
        "3 ingest jobs",
        "3 screen jobs",
        "gdb keeps 1 pairs",
        "The tiers keep 1,",
        "otherwise: 0",
        "broken (",
    ):
        assert line in text
    assert text.count("times the tiers'") == 3
