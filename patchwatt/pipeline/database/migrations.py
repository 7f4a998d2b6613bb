"""Applies the numbered files of `sql/`, each once and whole."""

from pathlib import Path

from patchwatt.base.errors import UsageError
from patchwatt.base.files import BUNDLE
from patchwatt.pipeline.database.connection import Database, advisory_lock, one
from patchwatt.pipeline.database.roles import is_measuring


def files_in(folder: Path = BUNDLE / "sql") -> dict[int, Path]:
    return {int(path.name.partition("_")[0]): path for path in folder.glob("[0-9]*.sql")}


def migrate(db: Database, folder: Path = BUNDLE / "sql") -> None:
    files = files_in(folder)
    if _applied(db) == files.keys():
        return
    if is_measuring(db):
        raise UsageError(
            "The database is not at this patchwatt's version, and the measuring role cannot migrate it. "
            "Upgrade the control plane first, and give this machine the same version."
        )
    with advisory_lock(db, "migrations"):
        db.execute(
            """create table if not exists migrations (
                   number integer primary key, name text not null, applied_at timestamptz not null default now())"""
        )
        applied = _applied(db)
        if unknown := applied - files.keys():
            raise UsageError(f"A newer patchwatt has used this database (migration {max(unknown)}). Upgrade this one.")
        for number in sorted(files.keys() - applied):
            with db.transaction():
                db.execute(files[number].read_bytes())
                db.execute("insert into migrations (number, name) values (%s, %s)", [number, files[number].name])


def _applied(db: Database) -> set[int]:
    if one(db, "select to_regclass('migrations') as found")["found"] is None:
        return set()
    return {row["number"] for row in db.execute("select number from migrations")}
