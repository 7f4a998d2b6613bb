"""Puts a backup into a home or a deployment that has no data yet."""

import tempfile
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from patchwatt.artifacts import Owners, digest_in, name_of
from patchwatt.backup import dumps
from patchwatt.backup.archive import AIRFLOW_DUMP, DUMP, STORE, Manifest, Reader
from patchwatt.backup.take import MARKS, Warn
from patchwatt.database import control_plane, jobs, kernels, postgres, roles
from patchwatt.database.connection import Database, advisory_lock, connect, tables
from patchwatt.database.migrations import files_in, migrate
from patchwatt.errors import InfraError, UsageError
from patchwatt.progress import Progress
from patchwatt.settings import StackSettings
from patchwatt.stack import addresses, airflow_database, lifecycle
from patchwatt.stack_folder import StackFolder
from patchwatt.store import open_store

_NOT_DATA = ("migrations", "outcomes", "control_plane")
_WAY_OUT = "With --no-airflow, all but Airflow's database is restored."
_ENCRYPTED = {
    "connection": ("conn_id", {"password": "is_encrypted", "extra": "is_extra_encrypted"}),
    "variable": ("key", {"val": "is_encrypted"}),
}


def require_known(manifest: Manifest) -> None:
    if unknown := set(manifest.migrations) - files_in().keys():
        raise UsageError(
            f"A newer patchwatt had used this backup's database (migration {max(unknown)}; {manifest.version} wrote "
            "the backup). Upgrade this one."
        )


def restore(settings: StackSettings, archive: Reader, *, with_airflow: bool, progress: Progress, warn: Warn) -> None:
    """patchwatt's database comes last and in one transaction, so a restore that fails can be repeated."""
    manifest, url, store = archive.manifest, postgres.database_url(settings), open_store(settings)
    settings.home.mkdir(parents=True, exist_ok=True)
    with (
        connect(url) as db,
        advisory_lock(db, "set-up"),
        advisory_lock(db, "migrations"),
        tempfile.TemporaryDirectory(prefix=".partial-", dir=settings.home) as folder,
    ):
        scratch = Path(folder, "member")
        _require_unused(settings, db)
        program = dumps.restorer_for(db, manifest.postgres[DUMP])
        target = None
        if with_airflow and AIRFLOW_DUMP in manifest.postgres:
            target = _empty_airflow_database(settings, db, manifest.postgres[AIRFLOW_DUMP])

        store.create()
        names = [name.removeprefix(STORE) for name in manifest.hashes if name.startswith(STORE)]
        for done, name in enumerate(names):
            progress("copying files", done, len(names))
            # Writing an artifact again can only mend it.
            if digest_in(name) or not (name.startswith(MARKS) or store.exists(name)):
                store.put_file(name, archive.copy(STORE + name, scratch))

        if target:
            progress("restoring Airflow's database")
            if lost := _restore_airflow(settings, *target, archive.copy(AIRFLOW_DUMP, scratch)):
                warn(f"Another `secret` had encrypted these, so enter them in Airflow again: {', '.join(lost)}.")

        progress("restoring the database")
        archive.copy(DUMP, scratch)
        _require_unused(settings, db)
        dumps.replace_contents(db, url, program, scratch)
        if (found := dumps.row_counts(db)) != manifest.rows:
            raise InfraError(f"The backup had {manifest.rows}, but the restored database has {found}.")
        progress("migrating")
        migrate(db)
        _take_over(settings, db)
        owners = Owners(store, control_plane.installation_of(db))
        for name in filter(store.exists, map(name_of, kernels.all_artifacts(db))):
            owners.claim(name)


def _require_unused(settings: StackSettings, db: Database) -> None:
    if roles.is_measuring(db):
        raise UsageError("The measuring role cannot restore a backup. Do that on the control plane.")
    found = tables(db)
    if filled := [table for table in found if table not in _NOT_DATA and dumps.has_rows(db, table)]:
        raise UsageError(
            f"The database already has data, in {', '.join(filled[:4])}, and nothing was changed. "
            "Restore into a new home or a new database."
        )
    if found and "migrations" not in found:
        raise UsageError(f"The database has another program's tables, such as {found[0]}. Give patchwatt its own.")
    services = lifecycle.state(settings).services
    if any(is_up for name, is_up in services.items() if name != "postgres"):
        raise UsageError("The stack is running. Stop it with `patchwatt down` first.")
    if "control_plane" in found and control_plane.workers(db):
        raise UsageError("The control plane is running. Stop all of it but PostgreSQL and the store first.")


def _take_over(settings: StackSettings, db: Database) -> None:
    """The workers that held jobs are gone, and every service is to wait until `migrate` has seen this place."""
    jobs.release_all(db)
    db.execute("delete from control_plane")
    db.execute("analyze")
    if settings.measure_password:
        roles.grant_measuring(db, settings.measure_password)


def _empty_airflow_database(settings: StackSettings, neighbour: Database, dump_major: int) -> tuple[str, dumps.Program]:
    try:
        url = airflow_database.url_of(settings)
        airflow_database.create_if_missing(url, neighbour)
    except InfraError as error:
        raise InfraError(f"Airflow's database is out of reach. {error} {_WAY_OUT}") from None
    with connect(url) as db:
        filled = tables(db)  # another program's count even if they are empty
        if "dag_run" in filled:
            filled = [table for table in ("dag_run", *_ENCRYPTED) if dumps.has_rows(db, table)]
        if filled:
            raise UsageError(f"Airflow's database already has data, in {filled[0]}. Nothing was changed. {_WAY_OUT}")
        return url, dumps.restorer_for(db, dump_major)


def _restore_airflow(settings: StackSettings, url: str, program: dumps.Program, dump: Path) -> list[str]:
    """Returns the connections and variables that were left out, since a task would fail on reading one.

    So do Airflow's own commands that delete them. The runs that were going end as after any crash.
    """
    key = Fernet(addresses.fernet_key(settings.secret or StackFolder(settings.home).secret("secret")))
    lost = []
    with connect(url) as db:
        dumps.replace_contents(db, url, program, dump)
        for table, (name, columns) in _ENCRYPTED.items():
            for row in db.execute(f"select * from {table} order by {name}").fetchall():
                if not all(_opens(key, row[column]) for column, flag in columns.items() if row[flag] and row[column]):
                    db.execute(f"delete from {table} where id = %s", [row["id"]])
                    lost.append(f"the {table} {row[name]}")
    airflow_database.set_prepared_for(url, "restored")
    return lost


def _opens(key: Fernet, token: str) -> bool:
    try:
        key.decrypt(token)
    except InvalidToken:
        return False
    return True
