"""Keeps a running job's lease alive, and its progress visible to other processes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from patchwatt.database import jobs
from patchwatt.database.connection import connect
from patchwatt.errors import InfraError
from patchwatt.progress import Progress
from patchwatt.stages.context import Context

RENEWALS_PER_LEASE = 8


@contextmanager
def leased(context: Context, job: jobs.Job) -> Iterator[Progress]:
    """Yield the job's progress callback, which stops the job once its lease is lost."""
    lease_seconds = context.settings.lease_seconds
    finished, lost = threading.Event(), threading.Event()
    latest: tuple[str | None, int, int | None] = (None, 0, None)

    def renew() -> None:
        while not finished.wait(lease_seconds / RENEWALS_PER_LEASE):
            # A new connection each time outlasts a restart of the database.
            with suppress(InfraError, psycopg.OperationalError), connect(context.database_url) as db:
                if not jobs.renew(db, job, lease_seconds, *latest):
                    lost.set()
                    return

    def progress(activity: str, done: int = 0, total: int | None = None) -> None:
        nonlocal latest
        if lost.is_set():
            raise jobs.LeaseLost(f"Job {job.id} has gone to another worker.")
        latest = (activity, done, total)
        context.progress(activity, done, total)

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield progress
    finally:
        finished.set()
