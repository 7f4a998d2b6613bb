"""A backup that is taken in the middle of a measurement, and a new stack that finishes it."""

import httpx
import pytest

from patchwatt.deploy.stack import airflow_database
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.postgres import database_url
from tests.end_to_end.conftest import Installation
from tests.pipeline.test_measuring import column
from tests.support import tiny
from tests.support.pipeline import write_fixes
from tests.support.ports import free_port

pytestmark = [pytest.mark.stack, pytest.mark.slow]

CVE = "CVE-2024-0001"
PAIRS = 30


def test_a_new_home_finishes_what_the_backup_interrupted(patchwatt, linux, tmp_path, monkeypatch):
    listen = f"127.0.0.1:{free_port()}"
    feed, file = write_fixes(tmp_path / "fixes.csv", {CVE: linux.commit(tiny.HOT_FIX)}), tmp_path / "backup.tar"
    chosen = f'feeds = ["{feed}"]\nbenchmarks = ["sock"]\nruns = {PAIRS}\nmode = "emulated"\n'
    chosen += 'count_instructions = false\nmeasure = "all"\n'
    patchwatt.settings.file.write_text(f'{chosen}metrics_listen = "{listen}"\n')
    patchwatt("up")
    patchwatt("ingest")
    patchwatt("run", CVE, "--tree", linux.path, "--no-wait")
    with connect(database_url(patchwatt.settings)) as db:
        early = patchwatt.wait_until(lambda: column(db, "select id from samples"))
    patchwatt("backup", file)
    assert 'patchwatt_workers{queue="measure"} 1.0' in httpx.get(f"http://{listen}/metrics", trust_env=False).text
    patchwatt("down")

    new = Installation(tmp_path / "new home")
    monkeypatch.setenv("PATCHWATT_HOME", str(new.settings.home))
    new.settings.file.write_text(chosen)
    try:
        new("restore", file)
        new("up")
        with connect(database_url(new.settings)) as db, connect(airflow_database.url_of(new.settings)) as airflow:
            new.wait_until(lambda: column(db, "select outcome from cve_outcomes") != ["pending"])
            assert column(db, "select n_pairs from verdicts") == [PAIRS]
            assert set(early) < set(samples := column(db, "select id from samples"))
            assert len(samples) == 2 * PAIRS

            airflow.execute("update dag_run set start_date = start_date - interval '40 days' where state = 'success'")
            assert {row["what"]: row["count"] for row in new.json("clean")}["Airflow runs"] > 0
    finally:
        new("down")
