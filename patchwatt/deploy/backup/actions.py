"""Takes a backup while the pipeline runs, and puts one into a home or a deployment that has no data yet."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from cryptography.fernet import Fernet, InvalidToken

from patchwatt import __version__
from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.files import hash_of_file
from patchwatt.base.progress import Progress
from patchwatt.base.settings import StackSettings
from patchwatt.base.stack_folder import StackFolder
from patchwatt.base.store import INSTALLATIONS, LOGS, OWNERS, Store, open_store
from patchwatt.base.store.artifacts import digest_in, name_of, open_artifacts
from patchwatt.deploy.backup import dumps
from patchwatt.deploy.backup.archive import AIRFLOW_DUMP, DUMP, STORE, Manifest, Reader, Writer
from patchwatt.deploy.stack import airflow_database, lifecycle
from patchwatt.deploy.stack import services as addresses
from patchwatt.pipeline.database import control_plane, jobs, kernels, postgres, roles
from patchwatt.pipeline.database.connection import Database, advisory_lock, connect, one, tables
from patchwatt.pipeline.database.migrations import files_in, migrate

Warn = Callable[[str], None]
MARKS = (INSTALLATIONS, OWNERS)
"""They say who uses one store, and would be false in another."""
_NOT_DATA = ("migrations", "outcomes", "control_plane")
_WAY_OUT = "With --no-airflow, all but Airflow's database is restored."
_ENCRYPTED = {
    "connection": ("conn_id", {"password": "is_encrypted", "extra": "is_extra_encrypted"}),
    "variable": ("key", {"val": "is_encrypted"}),
}


def take(settings: StackSettings, file: BinaryIO, *, everything: bool, progress: Progress, warn: Warn) -> Manifest:
    """It never migrates, so it can be the first step after installing a version."""
    if not (settings.database_url or postgres.Server(settings.home).exists()):
        raise UsageError(f"{settings.home} has no database, and database_url is not set. There is nothing to back up.")
    url, store, archive = postgres.database_url(settings), open_store(settings), Writer(file)
    settings.home.mkdir(parents=True, exist_ok=True)
    with connect(url) as db, tempfile.TemporaryDirectory(prefix=".partial-", dir=settings.home) as folder:
        if roles.is_measuring(db):
            raise UsageError("The measuring role cannot read the whole database. Take backups on the control plane.")
        if "samples" not in tables(db):
            raise UsageError("patchwatt has never used this database, so there is nothing to back up.")
        scratch = Path(folder, "member")
        with db.transaction():
            db.execute("set transaction isolation level repeatable read, read only")
            snapshot = one(db, "select pg_export_snapshot() as id, now()")
            migrations = [row["number"] for row in db.execute("select number from migrations order by 1")]
            rows, needed = dumps.row_counts(db), kernels.irreplaceable_artifacts(db)
            progress("dumping the database")
            majors = {DUMP: _dump(db, url, scratch, warn, f"--snapshot={snapshot['id']}")}
        archive.add(DUMP, scratch)

        progress("dumping Airflow's database")
        if major := _dump_airflow(settings, scratch, warn):
            majors[AIRFLOW_DUMP] = major
            archive.add(AIRFLOW_DUMP, scratch)

        listed = (each.name for each in store.list() if not each.name.startswith(MARKS))
        names = {*map(name_of, needed), *(name for name in listed if everything or _is_lasting(name))}
        _add_objects(archive, store, sorted(names), scratch, progress)
    if lost := [name for name in sorted(map(name_of, needed)) if STORE + name not in archive.hashes]:
        warn(f"Missing or damaged in {store.place}, and so left out: {len(lost)} artifacts, such as {lost[0]}.")
    manifest = Manifest(
        version=__version__,
        taken_at=snapshot["now"],
        migrations=migrations,
        rows=rows,
        postgres=majors,
        hashes=archive.hashes,
    )
    archive.finish(manifest)
    return manifest


def _dump(db: Database, url: str, target: Path, warn: Warn, *options: str) -> int:
    program = dumps.find("pg_dump", server := dumps.major_of(db))
    if program.major > server:
        warn(
            f"pg_dump {program.major} is newer than the server ({server}), so restoring takes PostgreSQL "
            f"{program.major} or later. With postgresql-client-{server} installed it does not."
        )
    program.run(url, "--format=custom", "--no-privileges", f"--file={target}", *options)
    return program.major


def _dump_airflow(settings: StackSettings, target: Path, warn: Warn) -> int | None:
    """It holds no result, so a backup without it is better than none."""
    try:
        if not airflow_database.is_known(settings):
            raise InfraError("airflow_database_url is not set, and this home has no stack.")
        with connect(url := airflow_database.url_of(settings)) as db:
            return _dump(db, url, target, lambda _: None) if tables(db) else None
    except InfraError as error:
        warn(f"Airflow's database is left out. {error}")
        return None


def _is_lasting(name: str) -> bool:
    """No row names made commits, workloads or guest images. An image made again would be another setting."""
    return not (digest_in(name) or name.startswith(LOGS))


def _add_objects(archive: Writer, store: Store, names: list[str], scratch: Path, progress: Progress) -> None:
    """An object is stored before any row needs it, so all that the snapshot needs are there."""
    for done, name in enumerate(names):
        progress("copying files", done, len(names))
        digest = digest_in(name)
        if store.get_file(name, scratch) and (not digest or digest == hash_of_file(scratch)):
            archive.add(STORE + name, scratch)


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
        artifacts = open_artifacts(settings, control_plane.installation_of(db))
        for name in filter(store.exists, map(name_of, kernels.all_artifacts(db))):
            artifacts.claim(name)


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
