"""Puts a backup into a home or a deployment that has no data yet."""

import tempfile
from pathlib import Path

from patchwatt.artifacts import digest_in, name_of
from patchwatt.backup import airflow, contents, dumps
from patchwatt.backup.archive import AIRFLOW_DUMP, DUMP, STORE, Manifest, Reader
from patchwatt.backup.take import MARKS, Warn
from patchwatt.database import control_plane, jobs, kernels, roles
from patchwatt.database.connection import Database, advisory_lock, connect
from patchwatt.database.migrations import files_in, migrate
from patchwatt.errors import InfraError, UsageError
from patchwatt.progress import Progress
from patchwatt.settings import Settings
from patchwatt.stack import control, postgres
from patchwatt.store import open_store
from patchwatt.store.owners import Owners

_NOT_DATA = ("migrations", "outcomes", "control_plane")


def require_known(manifest: Manifest) -> None:
    if unknown := set(manifest.migrations) - files_in().keys():
        raise UsageError(
            f"A newer patchwatt had used this backup's database (migration {max(unknown)}; {manifest.version} wrote "
            "the backup). Upgrade this one."
        )


def restore(settings: Settings, archive: Reader, *, with_airflow: bool, progress: Progress, warn: Warn) -> None:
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
            target = airflow.empty_target(settings, db, manifest.postgres[AIRFLOW_DUMP])

        store.create()
        names = [name.removeprefix(STORE) for name in manifest.hashes if name.startswith(STORE)]
        for done, name in enumerate(names):
            progress("copying files", done, len(names))
            # Writing an artifact again can only mend it.
            if digest_in(name) or not (name.startswith(MARKS) or store.exists(name)):
                store.put_file(name, archive.copy(STORE + name, scratch))

        if target:
            progress("restoring Airflow's database")
            if lost := airflow.restore(settings, *target, archive.copy(AIRFLOW_DUMP, scratch)):
                warn(f"Another `secret` had encrypted these, so enter them in Airflow again: {', '.join(lost)}.")

        progress("restoring the database")
        archive.copy(DUMP, scratch)
        _require_unused(settings, db)
        dumps.replace_contents(db, url, program, scratch)
        if (found := contents.row_counts(db)) != manifest.rows:
            raise InfraError(f"The backup had {manifest.rows}, but the restored database has {found}.")
        progress("migrating")
        migrate(db)
        _take_over(settings, db)
        owners = Owners(store, control_plane.installation_of(db))
        for name in filter(store.exists, map(name_of, kernels.all_artifacts(db))):
            owners.claim(name)


def _require_unused(settings: Settings, db: Database) -> None:
    if roles.is_measuring(db):
        raise UsageError("The measuring role cannot restore a backup. Do that on the control plane.")
    tables = contents.tables(db)
    if filled := [table for table in tables if table not in _NOT_DATA and contents.has_rows(db, table)]:
        raise UsageError(
            f"The database already has data, in {', '.join(filled[:4])}, and nothing was changed. "
            "Restore into a new home or a new database."
        )
    if tables and "migrations" not in tables:
        raise UsageError(f"The database has another program's tables, such as {tables[0]}. Give patchwatt its own.")
    services = control.state(settings).services
    if any(is_up for name, is_up in services.items() if name != "postgres"):
        raise UsageError("The stack is running. Stop it with `patchwatt down` first.")
    if "control_plane" in tables and control_plane.workers(db):
        raise UsageError("The control plane is running. Stop all of it but PostgreSQL and the store first.")


def _take_over(settings: Settings, db: Database) -> None:
    """The workers that held jobs are gone, and every service is to wait until `migrate` has seen this place."""
    jobs.release_all(db)
    db.execute("delete from control_plane")
    db.execute("analyze")
    if settings.measure_password:
        roles.grant_measuring(db, settings.measure_password)
