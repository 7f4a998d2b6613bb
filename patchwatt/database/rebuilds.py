"""Sending a job that measures back to a builder."""

from patchwatt.database.connection import Database, one
from patchwatt.database.jobs import MAX_ATTEMPTS, Job
from patchwatt.kinds import Kind


def has_tries_left(db: Database, job: Job) -> bool:
    return bool(one(db, "select attempts from jobs where id = %s", job.id)["attempts"] < MAX_ATTEMPTS)


def send_back(db: Database, job: Job, stage: Kind) -> None:
    """In the transaction that finishes the job."""
    db.execute("select send_back(%s, %s)", [job.id, stage.value])
