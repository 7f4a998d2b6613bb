"""Takes a backup while the pipeline runs. It never migrates, so it can be the first step after installing a version."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from patchwatt import __version__
from patchwatt.artifacts import digest_in, name_of
from patchwatt.backup import dumps
from patchwatt.backup.archive import AIRFLOW_DUMP, DUMP, STORE, Manifest, Writer
from patchwatt.database import kernels, postgres, roles
from patchwatt.database.connection import Database, connect, one, tables
from patchwatt.errors import InfraError, UsageError
from patchwatt.hashing import hash_of_file
from patchwatt.progress import Progress
from patchwatt.settings import StackSettings
from patchwatt.stack import airflow_database
from patchwatt.store import Store, open_store
from patchwatt.store.interface import INSTALLATIONS, LOGS, OWNERS

Warn = Callable[[str], None]
MARKS = (INSTALLATIONS, OWNERS)
"""They say who uses one store, and would be false in another."""


def take(settings: StackSettings, file: BinaryIO, *, everything: bool, progress: Progress, warn: Warn) -> Manifest:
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
