"""Builds do not run far ahead of the measuring machine."""

from dataclasses import replace

import pytest

from patchwatt.base.comparison import Outcome
from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import backlog, comparisons, control_plane, jobs, requests
from patchwatt.pipeline.database.backlog import EVERYTHING, Scope
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.queue.worker import drain
from tests.support import tiny
from tests.support.pipeline import write_fixes

CVES = [f"CVE-2023-{1000 + number}" for number in range(4)]


@pytest.fixture(autouse=True)
def four_builds(cli, db, linux, tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "BUILD_AHEAD", 2)
    monkeypatch.setenv("PATCHWATT_REPOSITORY", str(linux.path))
    monkeypatch.setenv("PATCHWATT_PREFILTER", "exhaustive")
    base = linux.git("rev-parse", "HEAD")
    edits = {cve: replace(tiny.HOT_FIX, new=tiny.HOT_FIX.new.replace("4096", cve[-4:])) for cve in CVES}
    cli("ingest", write_fixes(tmp_path / "ours.csv", {cve: linux.commit(edits[cve], parent=base) for cve in CVES}))
    with open_context(load_settings()) as context:
        drain(context, EVERYTHING, kinds=[Kind.INGEST])


def offered(db, kind=Kind.BUILD, scope=EVERYTHING):
    return backlog.waiting(db, scope, [kind], 10)


def finish_one(db, kind, successor=None):
    job = jobs.claim(db, offered(db, kind)[0].job_id, "a test", 60)
    jobs.finish(db, job, None if successor else Outcome.BENCHMARKS_FAILED, "why", None)
    if successor:
        jobs.hand_on(db, job, successor)


def build_all_that_is_offered(db):
    built = 0
    while offered(db):
        finish_one(db, Kind.BUILD, Kind.MEASURE)
        built += 1
    return built


def test_builds_wait_for_measurements_and_go_on_with_them(db):
    assert build_all_that_is_offered(db) == 2
    finish_one(db, Kind.MEASURE)
    assert build_all_that_is_offered(db) == 1
    finish_one(db, Kind.MEASURE, Kind.BUILD)
    finish_one(db, Kind.MEASURE, Kind.BUILD)
    assert len(offered(db)) == 3, "a measurement that waits for a build holds none back"
    assert build_all_that_is_offered(db) == 2 == len(offered(db, Kind.MEASURE))
    db.execute("insert into control_plane (version) values ('1')")
    control_plane.note_round(db, {"measure": 2})
    assert build_all_that_is_offered(db) == 1
    with pytest.raises(ValueError, match="cannot follow"):
        finish_one(db, Kind.MEASURE, Kind.SCREEN)


def test_status_says_why_builds_wait(cli, db):
    assert "held back" not in cli("status").out
    build_all_that_is_offered(db)
    assert "has been measured: 2. No measuring worker is there." in cli("status").out
    db.execute("insert into control_plane (version) values ('1')")
    control_plane.note_round(db, {"measure": 1})
    assert "has been measured: 2.\n" in cli("status").out
    control_plane.note_round(db, {"measure": 2})
    assert cli.json("status")["held_builds"] == 0


def test_nobody_who_waits_is_held_back_by_less_urgent_work(cli, db):
    build_all_that_is_offered(db)
    first, second = db.execute("select * from jobs where kind = 'build' and state = 'queued'").fetchall()
    compare = Scope(comparison_id=first["comparison_id"], plan_id=first["plan_id"])
    assert [job.job_id for job in offered(db, scope=compare)] == [first["id"]]
    cli("run", comparisons.get(db, first["comparison_id"]).name, "--no-wait")
    assert [job.job_id for job in offered(db)] == [first["id"]]
    requests.for_comparisons(db, "sweep", "a sweep", second["plan_id"], {second["comparison_id"]: "a cell"})
    assert [job.job_id for job in offered(db)] == [first["id"], second["id"]]


def test_a_plan_that_times_nothing_does_not_wait_for_the_measuring_machine(cli, db):
    build_all_that_is_offered(db)
    cli("backfill", "6.0..6.2", "--measure", "never", "--no-wait")
    with open_context(load_settings()) as context:
        drain(context, EVERYTHING, kinds=[Kind.INGEST])
    assert len(offered(db)) == len(CVES)
