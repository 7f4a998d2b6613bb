"""The control plane's row, with its version and its workers, and its mark in the store."""

from collections.abc import Mapping

import psycopg
from psycopg.types.json import Jsonb

from patchwatt.base.files import hash_of
from patchwatt.base.store import INSTALLATIONS, Store
from patchwatt.pipeline.database.connection import Database, Row, one, value_of

SILENT_SECONDS = 60


def installation_of(db: Database) -> str:
    """Names this very database. A restored backup or a copy is another installation, as the original may live on."""
    query = """select system_identifier, oid, 'migrations'::regclass::oid as its_table
               from pg_control_system(), pg_database where datname = current_database()"""
    return hash_of(*one(db, query).values())[:16]


def register(db: Database, store: Store, version: str) -> None:
    """The last step of setting a deployment up, for which its other parts wait."""
    query = """insert into control_plane (version) values (%s)
               on conflict (only_row) do update set version = excluded.version returning id"""
    with db.transaction():
        store.put_bytes(mark_of(one(db, query, version)), version.encode())


def mark_of(plane: Row) -> str:
    return f"{INSTALLATIONS}{plane['id']}"


def foreign_marks(db: Database, store: Store) -> list[str]:
    """Those of other control planes that use the store."""
    plane = get(db)
    return [each.name for each in store.list(INSTALLATIONS) if not plane or each.name != mark_of(plane)]


def get(db: Database) -> Row | None:
    """Also on a database that has not been migrated, since a worker of another version must not migrate it."""
    try:
        return db.execute("select id, version from control_plane").fetchone()
    except psycopg.errors.UndefinedTable:
        return None


def note_round(db: Database, workers: Mapping[str, int]) -> None:
    db.execute("update control_plane set seen_at = now(), workers = %s", [Jsonb(workers)])


def note_stop(db: Database) -> None:
    db.execute("update control_plane set seen_at = null")


def workers(db: Database) -> dict[str, int]:
    """By queue. Empty while the upkeep service is silent."""
    query = "select workers from control_plane where seen_at > now() - make_interval(secs => %s)"
    return value_of(db, query, SILENT_SECONDS) or {}
