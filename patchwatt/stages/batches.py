"""Cuts the backlog into the mapped tasks of one DAG run."""

from collections.abc import Collection
from itertools import groupby
from typing import TypedDict

from patchwatt.kinds import Kind
from patchwatt.store import backlog
from patchwatt.store.database import Database

# Runs are short, because the next one waits for them, and it may be the one that reads the feeds.
TASKS_PER_RUN = 8
SHARED_TASKS_PER_RUN = 2

# A task costs Airflow seconds, so jobs that take milliseconds share one when there are many.
JOBS_PER_TASK = {Kind.INGEST: 250, Kind.SCREEN: 250, Kind.ANALYZE: 50}


class Batch(TypedDict):
    name: str
    priority: int
    job_ids: list[int]


def next_batches(db: Database, kinds: Collection[Kind]) -> list[Batch]:
    batches: list[Batch] = []
    for kind in kinds:
        per_task = JOBS_PER_TASK.get(kind, 1)
        waiting = backlog.waiting(db, backlog.EVERYTHING, [kind], max(TASKS_PER_RUN, SHARED_TASKS_PER_RUN * per_task))
        for priority, group in groupby(waiting, lambda job: job.priority):
            equals = list(group)
            size = per_task if len(equals) > TASKS_PER_RUN else 1
            for start in range(0, len(equals), size):
                first, *rest = members = equals[start : start + size]
                name = f"{first.name} and {len(rest)} more" if rest else first.name
                job_ids = [job.job_id for job in members]
                label = f"{name}: {kind}" if len(kinds) > 1 else name
                batches.append(Batch(name=label, priority=priority, job_ids=job_ids))
    return sorted(batches, key=lambda batch: -batch["priority"])
