"""Connections for pages. They are kept, because a new PostgreSQL process takes twice as long over its first page."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from patchwatt.artifacts import open_artifacts
from patchwatt.database import listing, postgres
from patchwatt.database.connection import Database
from patchwatt.progress import silent
from patchwatt.settings import load_settings
from patchwatt.stages.context import Context, open_context

_MOST_CONNECTIONS = 4
_WAIT_SECONDS = 10


def prepare(db: Database) -> None:
    # Sorts of all CVEs stay in memory, and other cores are left to the measurements.
    db.execute("set jit = off; set work_mem = '64MB'; set max_parallel_workers_per_gather = 0")
    db.prepare_threshold = None  # a plan that is made for any parameters cannot drop unused filters


class Reader:
    def __init__(self) -> None:
        self._pool: ConnectionPool[Database] | None = None
        self._lock = Lock()

    @contextmanager
    def context(self) -> Iterator[Context]:
        settings = load_settings()
        url = postgres.database_url(settings)
        with self._lock:
            if self._pool is None or self._pool.conninfo != url:
                with open_context(settings):  # migrates, and explains a database that is out of reach
                    self.close()
                    self._pool = _pool_for(url)
            pool = self._pool
        with pool.connection() as db:
            listing.catch_up(db)
            yield Context(settings, url, [db], open_artifacts(settings), silent)

    def close(self) -> None:
        if self._pool:
            self._pool.close()


def _pool_for(url: str) -> ConnectionPool[Database]:
    return ConnectionPool(
        url,
        connection_class=Database,
        kwargs={"autocommit": True, "row_factory": dict_row},
        configure=prepare,
        check=ConnectionPool.check_connection,
        min_size=1,
        max_size=_MOST_CONNECTIONS,
        timeout=_WAIT_SECONDS,
        open=True,
    )
