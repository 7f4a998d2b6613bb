"""The measuring machines: their state, their calibrations and their controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg.types.json import Jsonb

from patchwatt.base.text import storable
from patchwatt.measure.records import Conditions
from patchwatt.pipeline.database.backlog import Scope
from patchwatt.pipeline.database.connection import Database, Row, insert, rows_as, to_plain, value_of


def report_in(db: Database, here: Conditions, findings: Sequence[object], kernel_id: str, options: str) -> None:
    """The first variant that a machine boots is that of its controls, for as long as its image is stored."""
    db.execute(
        """insert into machines (name, mode, energy_source, findings, control_kernel, control_options)
           values (%s, %s, %s, %s, %s, %s)
           on conflict (name) do update set (mode, energy_source, findings, seen_at)
               = (excluded.mode, excluded.energy_source, excluded.findings, now())""",
        [here.machine, here.mode, here.energy_source, Jsonb(list(map(to_plain, findings))), kernel_id, options],
    )


@dataclass(frozen=True)
class KnownMachine:
    mode: str
    paused_reason: str | None
    control_kernel: str
    control_options: str
    controlled_at: datetime | None
    """When its latest control was made, unless it has been resumed since."""
    now: datetime
    unfinished_control: Scope | None


def get(db: Database, name: str) -> KnownMachine | None:
    query = """select *, now(),
                      (select max(created_at) from controls where machine = name and created_at > resumed_at)
                          as controlled_at,
                      (select json_build_object('comparison_id', comparison_id, 'plan_id', plan_id)
                       from controls c join jobs using (comparison_id)
                       where c.machine = name and state in ('queued', 'running') limit 1) as unfinished_control
               from machines where name = %s"""
    return next(iter(rows_as(KnownMachine, db, query, name)), None)


def listed(db: Database) -> list[Row]:
    return db.execute("select name, mode, energy_source, paused_reason, seen_at from machines order by name").fetchall()


def seen(db: Database, name: str) -> None:
    db.execute("update machines set seen_at = now() where name = %s", [name])


def forget(db: Database, name: str) -> None:
    """Its next job makes it known again, with a new kernel for its controls."""
    with db.transaction():
        db.execute("delete from controls where machine = %s", [name])
        db.execute("delete from machines where name = %s", [name])


def pause(db: Database, name: str, reason: str) -> None:
    db.execute(
        "update machines set (paused_reason, is_unreachable) = (%s, false) where name = %s", [storable(reason), name]
    )


def note_reachability(db: Database, name: str, trouble: str | None) -> None:
    """This pause ends by itself, and does not replace one for drift."""
    db.execute(
        """update machines set (paused_reason, is_unreachable) = (%s, %s)
           where name = %s and (paused_reason is null or is_unreachable)""",
        [trouble and storable(f"It does not answer. {trouble}"), bool(trouble), name],
    )


def resume(db: Database, name: str) -> bool:
    query = "update machines set paused_reason = null, resumed_at = now() where name = %s and paused_reason is not null"
    return db.execute(query, [name]).rowcount > 0


def calibrated_work(db: Database, key: str) -> int | None:
    return value_of(db, "select work from calibrations where id = %s", key)


def add_calibration(db: Database, key: str, machine: str, benchmark: str, target_seconds: float, work: int) -> None:
    row = {"id": key, "machine": machine, "benchmark": benchmark, "target_seconds": target_seconds, "work": work}
    insert(db, "calibrations", row)


def is_control(db: Database, job_id: int) -> bool:
    return db.execute("select from controls join jobs using (comparison_id) where id = %s", [job_id]).rowcount > 0


def control_series(db: Database, name: str, latest_id: str) -> list[Row]:
    """For each benchmark and metric of the latest control: the values of all in its setting, oldest first."""
    return db.execute(
        """select benchmark, metric, jsonb_agg(runs order by created_at) as controls
           from (select s.benchmark, s.setting_id, m.metric, c.comparison_id, c.created_at, jsonb_agg(m.value) as runs
                 from controls c
                 join machines on name = c.machine and c.created_at >= resumed_at
                 join samples s on s.comparison_id = c.comparison_id and s.invalid is null
                 cross join lateral (values ('runtime', s.seconds / s.work), ('energy', s.joules / s.work))
                     m (metric, value)
                 where name = %(name)s and m.value is not null
                 group by 1, 2, 3, 4, 5) each_control
           group by benchmark, setting_id, metric having bool_or(comparison_id = %(latest)s)
           order by benchmark, metric desc""",
        {"name": name, "latest": latest_id},
    ).fetchall()


def controls(db: Database, machine: str, first: int, last: int) -> list[Row]:
    """The mean per unit of work of the first and the last controls by which drift is judged, oldest first."""
    return db.execute(
        """with since as (
               select comparison_id, created_at, row_number() over (order by created_at) as place, count(*) over ()
               from controls join machines on name = machine and created_at >= resumed_at where name = %s
           )
           select k.name, c.created_at, c.place, c.count, runs.*
           from since c join comparisons k on k.id = c.comparison_id
           cross join lateral (
               select benchmark, setting_id, avg(seconds / work) as seconds, avg(joules / work) as joules from samples
               where comparison_id = c.comparison_id and invalid is null group by 1, 2
           ) runs
           where c.place <= %s or c.place > count - %s order by benchmark, c.place""",
        [machine, first, last],
    ).fetchall()


def with_hardware(db: Database) -> list[Row]:
    """With the hardware of each one's latest verdict."""
    return db.execute(
        """select m.name, m.mode, m.energy_source, m.findings, m.paused_reason, m.seen_at, t.host_cpu, t.host_kernel,
                  t.qemu_version, t.why_emulated
           from machines m left join lateral (
               select t.* from verdicts v join settings t on t.label = v.setting
               where (t.machine, t.mode) = (m.name, m.mode) order by v.id desc limit 1
           ) t on true order by m.name"""
    ).fetchall()


def latest_controls(db: Database, machine: str, most: int) -> list[Row]:
    """Also those that a sweep or `compare` has measured."""
    return db.execute(
        """select k.name, c.* from (
               select comparison_id, benchmark, setting from verdicts v join settings t on t.label = v.setting
               where control and metric = 'runtime' and t.machine = %s order by v.id desc limit %s
           ) latest join costs c using (comparison_id, benchmark, setting) join comparisons k on k.id = comparison_id
           order by k.created_at desc, benchmark""",
        [machine, most],
    ).fetchall()
