"""Cuts the backlog into the mapped tasks of one DAG run.

A few jobs get a task each, named after the CVE. A task costs Airflow seconds, though, and a run waits for its slowest
one. So a long backlog gets a lane for each worker: a task that takes job after job for a while.
"""

from collections.abc import Collection
from typing import TypedDict

from patchwatt.database import backlog
from patchwatt.database.connection import Database
from patchwatt.kinds import Kind

MOST_NAMED = 8


class Batch(TypedDict):
    name: str
    priority: int
    job_ids: list[int]
    """The task's own jobs. For a lane, those that it leaves to the other tasks."""
    lane_until: float | None
    """By the database's clock."""
    has_company: bool
    """Whether other workers run tasks of the same run."""


def next_batches(db: Database, kinds: Collection[Kind], workers: int = 1, lane_seconds: float = 60) -> list[Batch]:
    waiting = backlog.waiting(db, backlog.EVERYTHING, kinds, MOST_NAMED + 1)
    if not waiting:
        return []
    has_company, until = workers > 1, backlog.clock(db) + lane_seconds

    def batch(name: str, priority: int, job_ids: list[int], lane_until: float | None) -> Batch:
        return Batch(name=name, priority=priority, job_ids=job_ids, lane_until=lane_until, has_company=has_company)

    if len(waiting) > MOST_NAMED:
        # The spare lane is for a worker that joins or comes back.
        return [batch(f"{waiting[0].name} and onwards", 0, [], until)] * (workers + has_company)
    named = [
        batch(f"{job.name}: {job.kind}" if len(kinds) > 1 else job.name, job.priority, [job.job_id], None)
        for job in waiting
    ]
    return named + [batch("later jobs", 0, [job.job_id for job in waiting], until)] * (workers - 1)
