"""Sweeps, where their comparisons stand, and the settings in which those were measured."""

from collections.abc import Iterable, Mapping

from psycopg.types.json import Jsonb

from patchwatt.base.comparison import REFUSALS
from patchwatt.base.errors import UsageError
from patchwatt.pipeline.database import jobs
from patchwatt.pipeline.database.connection import Database, Row


def save(db: Database, request_id: int, kernel: str, groups: Mapping[str, str]) -> None:
    db.execute(
        """insert into sweeps values (%s, %s, %s)
           on conflict (request_id) do update set kernel = excluded.kernel, groups = excluded.groups""",
        [request_id, kernel, Jsonb(groups)],
    )


def every(db: Database) -> list[Row]:
    """The one that was asked for last comes last."""
    return db.execute(
        """select r.id, s.kernel, s.groups, r.state, r.requested_at
           from sweeps s join requests r on r.id = s.request_id order by r.requested_at, r.id"""
    ).fetchall()


def get(db: Database, sweep_id: int | None) -> Row:
    """Without a number, the one that was asked for last."""
    by_id = {row["id"]: row for row in every(db)}
    if found := by_id.get(next(reversed(by_id), None) if sweep_id is None else sweep_id):
        return found
    present = ", ".join(map(str, by_id)) or "none"
    raise UsageError(f"There is no sweep{'' if sweep_id is None else f' {sweep_id}'}. Present ones: {present}.")


def cells(db: Database, sweep_id: int) -> list[Row]:
    return db.execute(
        """select rc.label, rc.comparison_id, rc.plan_id, c.name as comparison, pre_options, post_options,
                  o.job_id, o.outcome, o.reason, coalesce(js.setting_ids, '{}') as setting_ids
           from requested_comparisons rc
           join comparisons c on c.id = rc.comparison_id
           join comparison_options using (comparison_id)
           join standing_jobs o using (comparison_id, plan_id)
           left join jobs m on (m.comparison_id, m.plan_id, m.kind) = (rc.comparison_id, rc.plan_id, 'measure')
           left join job_settings js on js.job_id = m.id
           where rc.request_id = %s order by rc.position""",
        [sweep_id],
    ).fetchall()


def labels_of(db: Database, job: jobs.Job) -> set[str]:
    """What sweeps call the job's comparison."""
    query = """select label from requested_comparisons join sweeps using (request_id)
               where (comparison_id, plan_id) = (%s, %s)"""
    return {row["label"] for row in db.execute(query, [job.comparison_id, job.plan_id])}


def note_of(db: Database, comparison_id: str, plan_id: str) -> str | None:
    """What its measure job had to say, such as why it took no counters."""
    query = "select reason from jobs where (comparison_id, plan_id, kind) = (%s, %s, 'measure')"
    return (db.execute(query, [comparison_id, plan_id]).fetchone() or {}).get("reason")


def proofs(db: Database, comparison_id: str, setting_ids: list[str]) -> dict[str, Row]:
    """By side, what the latest boot in these settings proved."""
    rows = db.execute(
        """select distinct on (b.side) b.side, b.evidence from samples s join boots b on b.id = s.boot
           where s.comparison_id = %s and s.setting_id = any(%s) order by b.side, b.booted_at desc""",
        [comparison_id, setting_ids],
    )
    return {row["side"]: row["evidence"] for row in rows}


def usual_seconds(db: Database, machine: str, mode: str) -> dict[str, float]:
    """How long a run of each benchmark has taken there."""
    rows = db.execute(
        """select benchmark, percentile_cont(0.5) within group (order by seconds) as seconds from valid_samples
           where machine = %s and mode = %s group by benchmark""",
        [machine, mode],
    )
    return {row["benchmark"]: row["seconds"] for row in rows}


def note_settings(db: Database, job: jobs.Job, setting_ids: Iterable[str]) -> None:
    """Record where a measure job runs. If it leads others, those that were refused elsewhere are proven again."""
    here = {"job": job.id, "leader": job.comparison_id, "plan": job.plan_id, "settings": sorted(set(setting_ids))}
    db.execute(
        """insert into job_settings values (%(job)s, %(settings)s)
           on conflict (job_id) do update set setting_ids = excluded.setting_ids""",
        here,
    )
    outdated = db.execute(
        """select j.id from requested_comparisons rc join jobs j using (comparison_id, plan_id)
           join job_settings js on js.job_id = j.id
           where rc.leader_id = %(leader)s and plan_id = %(plan)s and j.outcome = any(%(refusals)s)
             and js.setting_ids <> %(settings)s""",
        here | {"refusals": list(map(str, REFUSALS))},
    )
    jobs.requeue(db, [row["id"] for row in outdated])
