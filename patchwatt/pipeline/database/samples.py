"""Boots, samples, counts and their conditions, and the spool through which they get here."""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

import psycopg
from psycopg.types.json import Jsonb
from pydantic import TypeAdapter, ValidationError

from patchwatt.base.comparison import Side
from patchwatt.base.errors import InfraError
from patchwatt.base.files import atomically
from patchwatt.base.text import storable
from patchwatt.measure.records import BootRecord, Conditions, Count, Record, Sample
from patchwatt.pipeline.database.connection import Database, Row, cause_of, from_json, insert, mapping_of, rows_as
from patchwatt.pipeline.database.outcomes import Standing

_TABLES = {BootRecord: "boots", Sample: "samples", Count: "counts"}


def add_setting(db: Database, setting: Conditions, why_emulated: str | None) -> str:
    more = {"id": setting.id, "label": setting.label, "why_emulated": why_emulated}
    insert(db, "settings", _row(asdict(setting) | more))
    return setting.id


def add(db: Database, comparison_id: str, record: Record) -> None:
    row = _row(vars(record) | {"comparison_id": comparison_id})
    if isinstance(record, Count):
        row["pass"] = row.pop("pass_number")
    insert(db, _TABLES[type(record)], row)


def taken(db: Database, comparison_id: str, setting_ids: list[str], since: datetime) -> list[Sample]:
    """The valid and skipped runs, and the others `since` the job was last queued: a retry gets its tries anew."""
    query = """select id, setting_id, benchmark, side, kernel_id, block, boot, seconds, joules, energy_missing, work,
                      invalid, fault
               from samples
               where comparison_id = %s and setting_id = any(%s)
                     and (invalid is null or fault = 'skipped' or taken_at >= %s)
               order by taken_at"""
    return rows_as(Sample, db, query, comparison_id, setting_ids, since)


def counted(db: Database, comparison_id: str, setting_ids: list[str]) -> set[tuple[str, Side, int, int]]:
    query = "select benchmark, side, block, pass from counts where comparison_id = %s and setting_id = any(%s)"
    return {tuple(row.values()) for row in db.execute(query, [comparison_id, setting_ids])}


@dataclass(frozen=True, kw_only=True)
class ConditionsUsed(Conditions):
    """Stored conditions, and how one comparison's runs went under them. The fields are its keys in JSON."""

    id: str = ""
    label: str = ""
    why_emulated: str | None
    benchmark: str
    valid_runs: int
    invalid_runs: int
    disturbed_runs: int
    why_invalid: str | None
    energy_missing: str | None
    idle_watts: float | None
    caveats: str | None
    mitigations: dict[str, dict[str, str] | None]
    """The active ones of each side."""
    is_gap: bool
    """No run counts, and not because the kernel lacks a feature."""


def settings_of(db: Database, comparison_id: str) -> list[ConditionsUsed]:
    query = """select t.*, coalesce(t.energy_withdrawn, min(s.energy_missing)) as energy_missing,
                  count(*) - count(left_out) as valid_runs, count(left_out) as invalid_runs,
                  min(left_out) as why_invalid, min(s.benchmark) as benchmark,
                  count(*) filter (where left_out is null and s.disturbances <> '{}') as disturbed_runs,
                  avg(b.idle_watts) as idle_watts, min(array_to_string(b.caveats, '; ')) as caveats,
                  jsonb_object_agg(s.side, b.evidence->'active' order by b.booted_at) as mitigations,
                  count(*) = count(left_out) and count(k.id) = 0 as is_gap
           from judged_samples s cross join coalesce(s.invalid, s.withdrawn) left_out
           join settings t on t.id = s.setting_id left join boots b on b.id = s.boot
           left join samples k on k.id = s.id and k.fault = 'skipped'
           where s.comparison_id = %s group by t.id order by benchmark, t.label"""
    return rows_as(ConditionsUsed, db, query, comparison_id)


def latest_settings(db: Database, standing: Standing) -> dict[str, Conditions]:
    """Those in which its measure job last ran, by label: a first look must not stand beside the real one."""
    query = """select label, to_jsonb(t) from jobs j join job_settings js on js.job_id = j.id
               join settings t on t.id = any(setting_ids)
               where (j.comparison_id, j.plan_id, j.kind) = (%s, %s, 'measure') order by label"""
    found = mapping_of(db, query, standing.comparison_id, standing.plan_id)
    return {label: from_json(Conditions, row) for label, row in found.items()}


def _row(values: dict[str, object]) -> dict[str, object]:
    return {column: _column(value) for column, value in values.items()}


def _column(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_column(each) for each in value]
    return Jsonb(value) if isinstance(value, dict) else storable(value) if isinstance(value, str) else value


def by_boot(db: Database, comparison_id: str, benchmark: str, setting: str) -> list[Row]:
    """Seconds and joules per unit of work."""
    return db.execute(
        """select block, side, avg(seconds / work) as seconds,
                  avg(joules / work) filter (where energy_withdrawn is null) as joules
           from valid_samples where (comparison_id, benchmark, setting) = (%s, %s, %s) and withdrawn is null
           group by block, side, boot order by block, side desc""",
        [comparison_id, benchmark, setting],
    ).fetchall()


def power_traces(db: Database, comparison_id: str, benchmark: str, setting: str) -> list[Row]:
    """Of the latest run on each side that has one."""
    return db.execute(
        """select side, block, power_trace as watts from samples where id in (
               select distinct on (side) s.id from judged_samples s join settings t on t.id = s.setting_id
               where (comparison_id, benchmark, label) = (%s, %s, %s) and power_trace is not null
                     and num_nonnulls(invalid, withdrawn, s.energy_withdrawn) = 0
               order by side, block desc
           ) and cardinality(power_trace) > 1 order by side desc""",
        [comparison_id, benchmark, setting],
        binary=True,
    ).fetchall()


log = logging.getLogger(__name__)

SECONDS_BETWEEN_TRIES = 30
"""A try at a server that does not answer holds the measuring up."""


@dataclass(frozen=True)
class _Parcel:
    comparison_id: str
    records: tuple[Record, ...]


_PARCEL = TypeAdapter(_Parcel)


class Spool:
    """What was measured goes to the local disk first, and so outlasts an outage of the database and our own death.

    A file leaves the spool after its rows are stored. Each row has an id, so one that is sent again changes nothing.
    """

    def __init__(self, folder: Path, live_database: Callable[[], Database]) -> None:
        self._folder, self._live_database = folder, live_database
        self._next_try = 0.0
        self._refused: set[Path] = set()

    def keep(self, comparison_id: str, *records: Record) -> None:
        """The records are stored together or not at all."""
        with atomically(self._folder / f"{time.time_ns():020}-{os.getpid()}.json") as partial:
            partial.write_bytes(_PARCEL.dump_json(_Parcel(comparison_id, records)))
        if time.monotonic() >= self._next_try:
            try:
                self.deliver()
            except (InfraError, psycopg.OperationalError) as error:
                self._next_try = time.monotonic() + SECONDS_BETWEEN_TRIES
                log.warning("Samples wait in %s until the database is back: %s", self._folder, cause_of(error))

    def deliver(self) -> None:
        for file in sorted(set(self._folder.glob("*.json")) - self._refused):
            try:
                parcel, db = _PARCEL.validate_json(file.read_bytes()), self._live_database()
                with db.transaction():
                    for record in parcel.records:
                        add(db, parcel.comparison_id, record)
            except FileNotFoundError:
                continue  # another process of this home has delivered it
            except (ValidationError, psycopg.IntegrityError, psycopg.DataError) as error:
                self._refused.add(file)
                log.warning("%s is damaged or belongs to another database, and stays: %s", file, error)
            else:
                file.unlink(missing_ok=True)
