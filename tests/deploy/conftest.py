import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest

from benchmarks.dashboard_data import Size, fill
from patchwatt.pipeline.database.connection import connect
from tests.pipeline.database.conftest import job_id as job_id


@pytest.fixture
def results(db):
    """Invented CVEs, samples, verdicts, machines and waiting jobs."""
    fill(db, Size(cves=20, pairs=2, options=1, sweep_pairs=2, controls=1, trace_ms=2, counter_pairs=1))


@pytest.fixture
def new_database(postgres_server):
    """Returns the URL of another database each time."""

    def create(template="template1"):
        admin.execute(f"create database {(name := f'test_{uuid.uuid4().hex}')} template {template}")
        dropped.callback(admin.execute, f"drop database {name} with (force)")
        return postgres_server.url(name)

    with connect(postgres_server.url("postgres")) as admin, ExitStack() as dropped:
        yield create


@pytest.fixture(scope="session")
def airflow_template(postgres_server, tmp_path_factory):
    """Airflow's real tables."""
    with connect(postgres_server.url("postgres")) as admin:
        admin.execute("create database airflow_template")
    url = postgres_server.url("airflow_template").replace("postgresql:", "postgresql+psycopg:")
    environment = {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow")), "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url}
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], env=environment, check=True)
    return "airflow_template"


@pytest.fixture
def airflow(airflow_template, new_database, monkeypatch):
    """A connection to the Airflow database of the settings."""
    monkeypatch.setenv("PATCHWATT_AIRFLOW_DATABASE_URL", url := new_database(airflow_template))
    with connect(url) as db:
        yield db
