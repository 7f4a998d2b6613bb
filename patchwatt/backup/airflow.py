"""Restoring Airflow's database: its runs, users and connections."""

from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from patchwatt.backup import contents, dumps
from patchwatt.database.connection import Database, connect
from patchwatt.errors import InfraError, UsageError
from patchwatt.settings import Settings
from patchwatt.stack import addresses, airflow_database, databases
from patchwatt.stack.folder import StackFolder

_WAY_OUT = "With --no-airflow, all but Airflow's database is restored."
_ENCRYPTED = {
    "connection": ("conn_id", {"password": "is_encrypted", "extra": "is_extra_encrypted"}),
    "variable": ("key", {"val": "is_encrypted"}),
}


def empty_target(settings: Settings, neighbour: Database, dump_major: int) -> tuple[str, dumps.Program]:
    try:
        url = databases.airflow_url(settings)
        airflow_database.create_if_missing(url, neighbour)
    except InfraError as error:
        raise InfraError(f"Airflow's database is out of reach. {error} {_WAY_OUT}") from None
    with connect(url) as db:
        filled = contents.tables(db)  # another program's count even if they are empty
        if "dag_run" in filled:
            filled = [table for table in ("dag_run", *_ENCRYPTED) if contents.has_rows(db, table)]
        if filled:
            raise UsageError(f"Airflow's database already has data, in {filled[0]}. Nothing was changed. {_WAY_OUT}")
        return url, dumps.restorer_for(db, dump_major)


def restore(settings: Settings, url: str, program: dumps.Program, dump: Path) -> list[str]:
    """Returns the connections and variables that were left out, since a task would fail on reading one."""
    key = Fernet(addresses.fernet_key(settings.secret or StackFolder(settings.home).secret("secret")))
    lost = []
    with connect(url) as db:
        dumps.replace_contents(db, url, program, dump)
        for table, (name, columns) in _ENCRYPTED.items():
            for row in db.execute(f"select * from {table} order by {name}").fetchall():
                if not all(_opens(key, row[column]) for column, flag in columns.items() if row[flag] and row[column]):
                    db.execute(f"delete from {table} where id = %s", [row["id"]])
                    lost.append(f"the {table} {row[name]}")
        # Their workers are gone, and the new broker has none of their messages. The ledger knows what is left to do.
        db.execute("update task_instance set state = 'failed' where state in ('queued', 'running', 'restarting')")
        db.execute("update dag_run set state = 'failed', end_date = now() where state = 'running'")
    airflow_database.set_note(url, "restored")
    return lost


def _opens(key: Fernet, token: str) -> bool:
    try:
        key.decrypt(token)
    except InvalidToken:
        return False
    return True
