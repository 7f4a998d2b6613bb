"""The control plane's row: its version, its workers, and whether its keeper is alive."""

from collections.abc import Mapping

import psycopg
from psycopg.types.json import Jsonb

from patchwatt.database.connection import Database, Row, one
from patchwatt.hashing import hash_of

SILENT_SECONDS = 60


def installation_of(db: Database) -> str:
    """Names this very database. A restored backup or a copy is another installation, as the original may live on."""
    query = """select system_identifier, oid, 'migrations'::regclass::oid as its_table
               from pg_control_system(), pg_database where datname = current_database()"""
    return hash_of(*one(db, query).values())[:16]


def register(db: Database, version: str) -> str:
    """Returns the id of its mark in the store."""
    query = """insert into control_plane (version) values (%s)
               on conflict (only_row) do update set version = excluded.version returning id"""
    return str(one(db, query, version)["id"])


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
    """By queue. Empty unless a keeper is alive."""
    query = "select workers from control_plane where seen_at > now() - make_interval(secs => %s)"
    row = db.execute(query, [SILENT_SECONDS]).fetchone()
    return dict(row["workers"]) if row else {}
