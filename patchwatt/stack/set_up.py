"""`service migrate`: everything that a new or upgraded deployment needs before its other parts start."""

import json
import subprocess
from pathlib import Path

from patchwatt.database.connection import advisory_lock, connect
from patchwatt.database.migrations import migrate
from patchwatt.database.roles import grant_measuring
from patchwatt.errors import InfraError
from patchwatt.hashing import hash_of
from patchwatt.processes import child
from patchwatt.settings import Settings
from patchwatt.stack import addresses, airflow_database, logins, membership
from patchwatt.stack.patience import wait_for
from patchwatt.stack.programs import AIRFLOW, PYTHON, environment_for, program_for
from patchwatt.stack.services import API_SERVER
from patchwatt.store import open_store


def set_up(settings: Settings, bundle: Path) -> None:
    addresses.require(settings, addresses.OF_THE_CONTROL_PLANE)
    url, airflow_url = str(settings.database_url), addresses.airflow_database_url(settings)
    environment = environment_for(settings, program_for(settings, API_SERVER, bundle))
    wait_for(lambda: connect(url).close())
    with connect(url) as db, advisory_lock(db, "set-up"):
        migrate(db)
        if settings.measure_password:
            grant_measuring(db, settings.measure_password)
        wait_for(lambda: airflow_database.create_if_missing(airflow_url, db))
        _prepare_airflow(settings, airflow_url, environment)
        wait_for(open_store(settings).create)
        membership.found(settings, db)
    print(f"Set up for {membership.our_version()}.")


def _prepare_airflow(settings: Settings, url: str, environment: dict[str, str]) -> None:
    keepers_password = logins.keepers_password(settings.secret)
    wanted = f"{membership.our_version()}, logins {hash_of(keepers_password, bool(settings.admin_password))[:16]}"
    if airflow_database.note(url) != wanted:
        _run("create its tables", (*AIRFLOW, "db", "migrate"), environment)
        if settings.admin_password:
            passwords = json.dumps({logins.ADMIN: settings.admin_password, logins.KEEPER: keepers_password})
            _run("make its users", (*PYTHON, "patchwatt.stack.team_users"), environment, passwords)
        airflow_database.set_note(url, wanted)


def _run(purpose: str, command: tuple[str, ...], environment: dict[str, str], text: str = "") -> None:
    with child(command, env=environment, stdin=subprocess.PIPE, text=True) as process:
        process.communicate(text)
    if process.returncode:
        raise InfraError(f"Airflow could not {purpose}. Its own lines above say why.")
