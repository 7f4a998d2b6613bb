"""Removes Airflow's old runs, with Airflow's own command."""

import os
import tempfile
from datetime import datetime

from patchwatt.database.connection import Database, connect, one
from patchwatt.processes import output_of
from patchwatt.stack.airflow_config import as_variables
from patchwatt.stack.programs import AIRFLOW

_TABLES = ("dag_run", "task_instance", "task_instance_history", "xcom", "asset_event", "job", "log")
# Airflow keeps each DAG's last run that was not started by hand, since its schedule goes on from there.
_OLD = """select count(*) from dag_run r where start_date < %s and (run_type = 'manual' or start_date < (
              select max(start_date) from dag_run where dag_id = r.dag_id and run_type <> 'manual'))"""


def remove_runs(url: str, before: datetime, *, dry_run: bool) -> int:
    """Returns how many. Airflow goes by age alone, so the limit is moved to before any run that is still going."""
    with connect(url) as db:
        if not has_tables(db):
            return 0
        query = "select least(%s, min(start_date)) from dag_run where state in ('queued', 'running')"
        before = one(db, query, before)["least"]
        old: int = one(db, _OLD, before)["count"]
        if dry_run or not old:
            return old
        _clean(url, before)
        return old - int(one(db, _OLD, before)["count"])


def has_tables(airflow: Database) -> bool:
    return airflow.execute("select where to_regclass('dag_run') is not null").rowcount > 0


def _clean(url: str, before: datetime) -> None:
    options = (f"--clean-before-timestamp={before.isoformat()}", f"--tables={','.join(_TABLES)}", "--batch-size=5000")
    ours = as_variables({"database.sql_alchemy_conn": url.replace("postgresql:", "postgresql+psycopg:", 1)})
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "_AIRFLOW"))}
    with tempfile.TemporaryDirectory() as home:
        command = (*AIRFLOW, "db", "clean", *options, "--skip-archive", "--yes")
        output_of(command, env=inherited | ours | {"AIRFLOW_HOME": home})
