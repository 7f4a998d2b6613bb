"""Getting Airflow's own database ready for a start."""

import subprocess
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import psycopg
from psycopg import sql

from patchwatt.processes import child
from patchwatt.progress import Progress
from patchwatt.stack.local import host_name
from patchwatt.stack.logs import failure, open_new_log
from patchwatt.stack.services import AIRFLOW


def migrate(url: str, environment: Mapping[str, str], log: Path, progress: Progress) -> None:
    """Airflow takes seconds to find that there is nothing to do, so the database notes which version it is for."""
    current = f"Airflow {version('apache-airflow-core')}"
    with psycopg.connect(url, autocommit=True) as connection:
        noted = "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = 'airflow'"
        if connection.execute(noted).fetchone() == (current,):
            return
        progress("creating Airflow's tables")
        with (
            open_new_log(log) as output,
            child([*AIRFLOW, "db", "migrate"], env=environment, stdout=output, stderr=subprocess.STDOUT) as process,
        ):
            status = process.wait()
        if status:
            raise failure("Airflow could not create its tables", log)
        connection.execute(sql.SQL("COMMENT ON DATABASE airflow IS {}").format(current))


def give_up_running_tasks(url: str, queues: Sequence[str]) -> None:
    """Their workers here are gone. The scheduler would wait out their heartbeats before it retried or failed them."""
    with psycopg.connect(url) as connection:
        connection.execute(
            "UPDATE task_instance SET last_heartbeat_at = now() - interval '1 day'"
            " WHERE state IN ('running', 'restarting') AND queue = ANY(%s) AND hostname = %s",
            [list(queues), host_name()],
        )


def send_queued_tasks_again(url: str) -> None:
    """A new Redis has none of their messages. The scheduler would wait out the queue's timeout."""
    with psycopg.connect(url) as connection:
        connection.execute(
            "UPDATE task_instance SET state = 'scheduled', queued_dttm = NULL, external_executor_id = NULL"
            " WHERE state = 'queued'"
        )


def give_up_old_schedulers(url: str) -> None:
    """A new scheduler leaves the tasks of one that crashed alone, for minutes, unless it is known to be dead."""
    with psycopg.connect(url) as connection:
        connection.execute("UPDATE job SET state = 'failed' WHERE job_type = 'SchedulerJob' AND state = 'running'")
