"""What patchwatt needs of Airflow's own database, and its API does not offer."""

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from patchwatt.database.connection import Database, connect, one
from patchwatt.errors import InfraError


def create_if_missing(url: str, neighbour: Database) -> None:
    """Only on the server of patchwatt's own database, which is known to be up."""
    try:
        connect(url).close()
    except InfraError:
        name = conninfo_to_dict(url)["dbname"]
        with connect(make_conninfo(url, dbname=neighbour.info.dbname)) as db:
            if db.execute("select from pg_database where datname = %s", [name]).rowcount:
                raise
            db.execute(sql.SQL("create database {}").format(sql.Identifier(str(name))))


def note(url: str) -> str | None:
    """What the database was last prepared for. Airflow takes seconds to find that there is nothing to do."""
    with connect(url) as db:
        noted: str | None = one(db, "select obj_description(to_regclass('dag_run'), 'pg_class') as note")["note"]
        return noted


def set_note(url: str, text: str) -> None:
    with connect(url) as db:
        db.execute(sql.SQL("comment on table dag_run is {}").format(text))


def give_up_old_schedulers(url: str) -> None:
    """A new scheduler leaves the tasks of one that crashed alone, for minutes, unless it is known to be dead."""
    with connect(url) as db:
        db.execute("update job set state = 'failed' where job_type = 'SchedulerJob' and state = 'running'")


def give_up_silent_tasks(db: Database, seconds: float) -> list[str]:
    """The scheduler then fails them at once, and does not wait out an outage of the API server that there was not."""
    rows = db.execute(
        """update task_instance set last_heartbeat_at = now() - interval '1 day'
           where state in ('running', 'restarting')
             and last_heartbeat_at between now() - interval '12 hours' and now() - make_interval(secs => %s)
           returning dag_id, task_id, hostname""",
        [seconds],
    )
    return [f"{row['dag_id']}.{row['task_id']} on {row['hostname']}" for row in rows]


def idle_assets(db: Database) -> set[str]:
    """Those whose DAG would start if it were woken: it is not paused, and has no run going or due."""
    rows = db.execute(
        """select a.uri from asset a
           join dag_schedule_asset_reference s on s.asset_id = a.id join dag d using (dag_id)
           where not d.is_paused and not d.is_stale
             and not exists (select from dag_run r where r.dag_id = d.dag_id and r.state in ('queued', 'running'))
             and not exists (select from asset_dag_run_queue q where q.target_dag_id = d.dag_id)"""
    )
    return {row["uri"] for row in rows}


def has_heartbeat(url: str, job_type: str, host: str, seconds: float) -> bool:
    query = """select from job where job_type = %s and hostname = %s and state = 'running'
               and latest_heartbeat > now() - make_interval(secs => %s)"""
    with connect(url) as db:
        try:
            return db.execute(query, [job_type, host, seconds]).rowcount > 0
        except psycopg.errors.UndefinedTable:
            return False
