"""The database role of a measuring worker, which boots foreign kernels. sql/030_measuring_role.sql limits its rows."""

import logging

import psycopg
from psycopg import sql

from patchwatt.base.errors import UsageError
from patchwatt.pipeline.database.connection import Database, one

log = logging.getLogger(__name__)

MEASURING = "patchwatt_measure"

_JOB_STATE = """state, attempts, token, worker, lease_until, activity, steps_done, steps, outcome, reason, log,
                queued_at, started_at, finished_at, machine, not_before"""
_MACHINE_STATE = "mode, energy_source, findings, paused_reason, is_unreachable, resumed_at, seen_at"
_PRIVILEGES = {
    "samples, boots, counts, settings, calibrations": "select, insert",
    "jobs": f"select, insert (kind, comparison_id, plan_id), update ({_JOB_STATE})",
    "job_settings": "select, insert, update (setting_ids)",
    "unlisted_changes": "insert",  # by a trigger on jobs
    "layouts": "select, insert (comparison_id, layout)",
    "kernels": "select, update (used_at)",
    # A machine reports in, pauses itself and makes its own controls. It starts afresh if their kernel is gone.
    "machines": f"select, insert, delete, update ({_MACHINE_STATE})",
    "controls": "select, insert, delete",
    "comparisons, variants, plans": "select, insert",
    "migrations, control_plane, hits, wanted_jobs, requested_comparisons, sweeps": "select",
    # What `doctor --control` prints.
    "standing_jobs, judged_samples, verdicts, family_sizes, noise_floors, valid_counts, given": "select",
}


def is_measuring(db: Database) -> bool:
    return db.info.user == MEASURING


def grant_measuring(db: Database, password: str) -> None:
    """Makes the role if it is missing, and leaves it exactly these privileges in this database, once migrated."""
    with db.transaction():
        db.execute("select pg_advisory_xact_lock(hashtextextended('roles', 0))")
        _set_login(db, password)
        schema = sql.Identifier(one(db, "select current_schema() as name")["name"]).as_string(db)
        db.execute(f"grant connect on database {sql.Identifier(db.info.dbname).as_string(db)} to {MEASURING}")
        db.execute(f"grant usage on schema {schema} to {MEASURING}")
        db.execute(f"revoke create on schema {schema} from public, {MEASURING}")  # everyone's before PostgreSQL 15
        db.execute(f"revoke all on all tables in schema {schema} from {MEASURING}")
        for tables, privileges in _PRIVILEGES.items():
            db.execute(f"grant {privileges} on {tables} to {MEASURING}")


def _set_login(db: Database, password: str) -> None:
    exists = db.execute("select from pg_roles where rolname = %s", [MEASURING]).rowcount > 0
    # Hashed here, since the server may log the statement.
    hashed = db.pgconn.encrypt_password(password.encode(), MEASURING.encode(), b"scram-sha-256").decode()
    try:
        with db.transaction():
            db.execute(f"{'alter' if exists else 'create'} role {MEASURING} login password {sql.quote(hashed, db)}")
    except psycopg.errors.InsufficientPrivilege:
        if not exists:
            raise UsageError(
                f"measure_password is set, but the user {db.info.user} may not create roles. Give it CREATEROLE, "
                f"or have an administrator create the role {MEASURING} with LOGIN and that password."
            ) from None
        log.warning("The user %s may not change the role %s, so its password stays.", db.info.user, MEASURING)
