"""The real stack without a measuring worker: estimates go on while a measurement waits in the same DAG."""

import pytest

from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.postgres import database_url
from tests.support import tiny
from tests.support.pipeline import write_fixes

pytestmark = pytest.mark.stack

CVE = "CVE-2024-0001"


def test_estimates_do_not_wait_for_the_measuring_machine(patchwatt, linux, tmp_path):
    patchwatt.settings.file.write_text(
        'stack_workers = ["build", "prefilter"]\nbenchmarks = ["sock"]\nmode = "emulated"\nmeasure = "never"\n'
    )
    sweep = ("sweep", "--image", tiny.kernel_with(tmp_path / "ready"), "--option", "pti=on", "--no-wait")
    patchwatt("up")
    patchwatt(*sweep, "--measure", "all")
    patchwatt.wait_until(lambda: patchwatt.tasks(task_id="measure", state="scheduled"))

    # A builder's task wakes the DAG for the fix. For a ready image, only the keeper does.
    patchwatt("ingest", write_fixes(tmp_path / "fixes.csv", {CVE: linux.commit(tiny.HOT_FIX)}))
    (ended,) = patchwatt.json("run", CVE, "--tree", linux.path)
    assert (ended["outcome"], [row["benchmark"] for row in ended["estimates"]]) == ("estimated", ["sock"])
    patchwatt.wait_until(lambda: not patchwatt.tasks(task_id="estimate", state=["none", "queued", "running"]))
    patchwatt(*sweep)
    with connect(database_url(patchwatt.settings)) as db:
        patchwatt.wait_until(lambda: db.execute("select from jobs where outcome = 'estimated'").rowcount == 3)
        assert db.execute("select distinct state from jobs where kind = 'measure'").fetchall() == [{"state": "queued"}]
    assert len({task["dag_run_id"] for task in patchwatt.tasks(task_id="measure", state="scheduled")}) == 1
    assert {task["queue"] for task in patchwatt.tasks(task_id="estimate", state="success")} == {"prefilter"}
    assert patchwatt.tasks(state="failed") == []
