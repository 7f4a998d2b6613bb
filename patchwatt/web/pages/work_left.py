"""The queue, the backfills and the time that they still need."""

from patchwatt.database import backlog
from patchwatt.database.connection import Database
from patchwatt.stages import durations
from patchwatt.web.pages import Facts


def work_left(db: Database) -> Facts:
    queue, backfills = backlog.queue_and_backfills(db)
    return {
        "queue": queue,
        "backfills": backfills,
        "running": backlog.running(db),
        "estimated_seconds_left": round(durations.time_left(db, queue)) if queue else None,
    }
