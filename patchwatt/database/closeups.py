"""Single runs, for charts: of one benchmark of one comparison, and of a machine's controls."""

from patchwatt.database.connection import Database, Row


def boots(db: Database, comparison_id: str, benchmark: str, setting: str) -> list[Row]:
    """Seconds and joules per unit of work."""
    return db.execute(
        """select block, side, avg(seconds / work) as seconds,
                  avg(joules / work) filter (where energy_withdrawn is null) as joules
           from valid_samples where (comparison_id, benchmark, setting) = (%s, %s, %s) and withdrawn is null
           group by block, side, boot order by block, side desc""",
        [comparison_id, benchmark, setting],
    ).fetchall()


def power_traces(db: Database, comparison_id: str, benchmark: str, setting: str) -> list[Row]:
    """Of the latest run on each side that has one."""
    return db.execute(
        """select side, block, power_trace as watts from samples where id in (
               select distinct on (side) s.id from judged_samples s join settings t on t.id = s.setting_id
               where (comparison_id, benchmark, label) = (%s, %s, %s) and power_trace is not null
                     and num_nonnulls(invalid, withdrawn, s.energy_withdrawn) = 0
               order by side, block desc
           ) and cardinality(power_trace) > 1 order by side desc""",
        [comparison_id, benchmark, setting],
        binary=True,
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


def machines(db: Database) -> list[Row]:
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
