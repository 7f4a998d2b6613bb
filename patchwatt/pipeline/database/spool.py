"""What was measured goes to the local disk first, and so outlasts an outage of the database and our own death.

A file leaves the spool after its rows are stored. Each row has an id, so one that is sent again changes nothing.
"""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psycopg
from pydantic import TypeAdapter, ValidationError

from patchwatt.base.errors import InfraError
from patchwatt.base.files import atomically
from patchwatt.measure.records import Record
from patchwatt.pipeline.database import samples
from patchwatt.pipeline.database.connection import Database, cause_of

log = logging.getLogger(__name__)

SECONDS_BETWEEN_TRIES = 30
"""A try at a server that does not answer holds the measuring up."""


@dataclass(frozen=True)
class _Parcel:
    comparison_id: str
    records: tuple[Record, ...]


_PARCEL = TypeAdapter(_Parcel)


class Spool:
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
                        samples.add(db, parcel.comparison_id, record)
            except FileNotFoundError:
                continue  # another process of this home has delivered it
            except (ValidationError, psycopg.IntegrityError, psycopg.DataError) as error:
                self._refused.add(file)
                log.warning("%s is damaged or belongs to another database, and stays: %s", file, error)
            else:
                file.unlink(missing_ok=True)
