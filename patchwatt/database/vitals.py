"""What monitoring asks of the database. Each column but the first is named after its metric."""

from patchwatt.database import control_plane
from patchwatt.database.connection import Database, Row
from patchwatt.kinds import Kind


def jobs(db: Database) -> list[Row]:
    return db.execute(
        """select kind, count(*) filter (where is_waiting) as jobs_waiting,
                  extract(epoch from now() - min(queued_at) filter (where is_waiting))
                      as oldest_waiting_job_age_seconds,
                  count(*) filter (where lease_until >= now()) as jobs_running,
                  count(*) filter (where state = 'failed') as jobs_failed,
                  extract(epoch from max(finished_at) filter (where state = 'done')) as last_job_done_timestamp_seconds
           from unnest(%s::text[]) kinds (kind) left join (
               select *, job_id is not null and (state = 'queued' or lease_until < now()) as is_waiting
               from jobs left join (select distinct job_id from wanted_jobs) wanted on job_id = id
           ) each_job using (kind) group by kind order by kind""",
        [list(map(str, Kind))],
    ).fetchall()


def workers(db: Database) -> list[Row]:
    return [{"queue": queue, "workers": count} for queue, count in control_plane.workers(db).items()]


def machines(db: Database) -> list[Row]:
    return db.execute(
        """select name as machine, paused_reason is not null as machine_paused,
                  extract(epoch from seen_at) as machine_seen_timestamp_seconds from machines order by name"""
    ).fetchall()


def feeds(db: Database) -> list[Row]:
    return db.execute(
        """select source as feed, error is not null as feed_failing,
                  extract(epoch from read_at) as feed_read_timestamp_seconds from feeds order by source"""
    ).fetchall()
