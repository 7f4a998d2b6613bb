"""Keeps the copies that pages read up to date with the tables that they are derived from."""

from typing import Any

from psycopg.types.json import Json

from patchwatt.pipeline.database.connection import Database, one
from patchwatt.pipeline.database.roles import is_measuring

_MANY = 500


def prepare(db: Database) -> None:
    """For a connection that reads pages."""
    # Sorts of all CVEs stay in memory, and other cores are left to the measurements.
    db.execute("set jit = off; set work_mem = '64MB'; set max_parallel_workers_per_gather = 0")
    db.prepare_threshold = None  # a plan that is made for any parameters cannot drop unused filters


def catch_up(db: Database) -> None:
    """List anew the CVEs that have changed. A change that commits meanwhile stays noted for the next time."""
    if is_measuring(db) or not db.execute("select from unlisted_changes limit 1").rowcount:
        return
    with db.transaction():
        db.execute("select pg_advisory_xact_lock(hashtextextended('listing', 0))")
        ids = list({row["id"] for row in db.execute("delete from unlisted_changes returning id")})
        rows = db.execute(
            """select unnest(%(cves)s::text[]) as cve
               union select cve_id from fixes where id = any(%(hashes)s) or comparison_id = any(%(hashes)s)
               union select cve_id from requested_fixes where request_id = any(%(requests)s::integer[])""",
            {
                "cves": [each for each in ids if each.startswith("CVE-")],
                "hashes": [each for each in ids if len(each) == 64],
                "requests": [int(each) for each in ids if len(each) < 64 and each.isdecimal()],
            },
            prepare=False,
        )
        _list(db, [row["cve"] for row in rows])


def _list(db: Database, cves: list[str]) -> None:
    db.execute("delete from listed_cves where cve in (select unnest(%s::text[]))", [cves], prepare=False)
    # No stale statistics can make one look-up a CVE quadratic. Appending nothing unpacks each record only once.
    db.execute(
        """with fresh as materialized (
               select l.*, c.record || '{}' as record from unnest(%s::text[]) wanted
               cross join lateral (select * from cve_list where cve = wanted offset 0) l
               cross join lateral (select record from cves where id = wanted offset 0) c
           ), texts as (
               insert into listed_texts
               select cve, lower(concat_ws(e'\\n', cve, title, record ->> 'fixes', record ->> 'description')) from fresh
               on conflict (cve) do update set lowered = excluded.lowered where listed_texts.lowered <> excluded.lowered
           )
           insert into listed_cves
           select cve, title, branch, version, subsystem, files, outcome, reason, first_seen, decided_at, comparison_id,
                  plan_id,
                  array_remove((record ->> 'fixed_in') || array(
                      select backport ->> 'fixed_in' from jsonb_array_elements(record -> 'backports') backport), null)
           from fresh""",
        [cves],
        prepare=False,
    )
    if len(cves) > _MANY:
        db.execute("analyze listed_cves, listed_texts (cve)")


def verdicts_digest(db: Database, comparison_ids: list[str]) -> str | None:
    """Changes whenever a verdict of their families does. A finding that is computed again gets a new id."""
    query = """select md5(string_agg(concat_ws(' ', id, verdict), ' ' order by id)) from verdicts
               where comparison_id in (select comparison_id from families where family in (
                   select family from families where comparison_id = any(%s)))"""
    digest: str | None = one(db, query, comparison_ids)["md5"]
    return digest


def sweep(db: Database, sweep_id: int, fingerprint: str) -> dict[str, Any] | None:
    query = "select result from listed_sweeps where (sweep_id, fingerprint) = (%s, %s)"
    row = db.execute(query, [sweep_id, fingerprint]).fetchone()
    return row["result"] if row else None


def save_sweep(db: Database, sweep_id: int, fingerprint: str, result: dict[str, Any]) -> None:
    db.execute(
        """insert into listed_sweeps values (%s, %s, %s)
           on conflict (sweep_id) do update set (fingerprint, result) = (excluded.fingerprint, excluded.result)""",
        [sweep_id, fingerprint, Json(result)],
    )
