"""The task of `sweep_mitigations`, given what its form gives. The stage DAGs then take its jobs like any others."""

import json
import os
import subprocess
import sys

import pytest

from patchwatt.base.files import BUNDLE
from patchwatt.pipeline.database import comparisons, sweeps

# In a process of its own, because importing Airflow takes over logging and writes to its home.
TRIGGER = """
import json, runpy, sys
dag = runpy.run_path("dags/sweep_mitigations.py")
for conf in json.loads(sys.argv[1]):
    params = {name: param.resolve(conf.get(name, param.value)) for name, param in dag["FORM"].items()}
    print("said", dag["request"].function(params))
"""


@pytest.mark.machine
def test_start_pause_and_resume(cli, db, linux, tmp_path):
    form = {"ref": "v6.1", "designs": ["herzog"], "options": ["mds=full"], "benchmarks": ["cpu"], "cpu": "Haswell"}
    triggers = json.dumps(
        [form | {"runs": 7, "model": "zen3", "measure": "never"}, {"action": "pause"}, {"action": "resume"}]
    )
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path / "airflow"), "PATCHWATT_REPOSITORY": str(linux.path)}
    printed = subprocess.check_output([sys.executable, "-c", TRIGGER, triggers], env=environment, cwd=BUNDLE, text=True)
    states = [line.split()[-1] for line in printed.splitlines() if line.startswith("said")]
    assert states == ["queued.", "paused.", "queued."]
    (listed,) = cli.json("sweep", "--list")
    cells = sweeps.cells(db, listed["sweep"])
    assert [cell.label for cell in cells][:3] == ["control", "mds=full", "all on"]
    plan = comparisons.get_plan(db, cells[0].plan_id)
    assert (tuple(plan.benchmarks), plan.guest_cpu, plan.pairs) == (("cpu",), "Haswell", 7)
    assert (comparisons.model_of(plan).name, plan.measure) == ("zen3", "never")
