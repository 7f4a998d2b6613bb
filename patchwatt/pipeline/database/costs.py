"""What comparisons cost, cut down to what a list or a chart shows."""

from patchwatt.pipeline.database.connection import Database, Row, one
from patchwatt.pipeline.database.outcomes import LATEST_FIRST

CVE_FAMILY = "all CVE fixes"
OPTIONS_FAMILY = "all boot options"
"""How the name of each such family starts."""

_METRICS = {"time": "runtime", "energy": "energy"}
_OF_A_VERDICT = {
    **{"pct": "overhead_pct", "low": "ci_low", "high": "ci_high", "verdict": "verdict"},
    **{"confirmation": "confirmation", "benchmark": "benchmark", "machine": "machine"},
}
_OF_A_COUNT = ("added", "added_low", "added_high", "added_pct", "unit", "benchmark")
HEADLINE_COLUMNS = (
    *(f"{name}_{column}" for name in _METRICS for column in _OF_A_VERDICT),
    *(f"instructions_{column}" for column in _OF_A_COUNT),
)
COSTS_MORE = "(time_is_cost or energy_is_cost) is true"
BY_COST = (
    "greatest(case when time_is_cost then time_pct end, case when energy_is_cost then energy_pct end)",
    "instructions_added_pct",
    "time_pct",
)
"""Sort keys: what was measured to cost more, then what was counted to, then the rest."""


def headlines(row: str) -> str:
    """Joins that add HEADLINE_COLUMNS to a `row` with comparison_id, plan_id and outcome.

    Each metric gets its costliest result. The parameters `benchmark` and `machine` narrow the choice, unless null.
    """
    chosen = f"comparison_id = {row}.comparison_id and (%(benchmark)s::text is null or benchmark = %(benchmark)s)"
    joins = [
        f"""select {", ".join(f"{column} as {name}_{alias}" for alias, column in _OF_A_VERDICT.items())},
                   is_cost(verdict, confirmation) as {name}_is_cost
            from verdicts
            where {row}.outcome = 'measured' and {chosen} and metric = '{metric}' and overhead_pct is not null
              and (%(machine)s::text is null or machine = %(machine)s)
            order by is_cost(verdict, confirmation) desc, overhead_pct desc limit 1"""
        for name, metric in _METRICS.items()
    ]
    joins.append(
        f"""select {", ".join(f"{column} as instructions_{column}" for column in _OF_A_COUNT)} from instruction_costs
            where {chosen} and plan_id = {row}.plan_id
            order by added_pct desc nulls last, changed_pct desc nulls last limit 1"""
    )
    return " ".join(f"left join lateral ({query}) headline_{number} on true" for number, query in enumerate(joins))


def choices(db: Database) -> list[Row]:
    """Each machine, as verdicts name it, with its benchmarks. The one with most results comes first."""
    return db.execute(
        """select machine, array_agg(distinct benchmark) as benchmarks, bool_or(has_energy) as has_energy
           from (select machine, benchmark, count(*), bool_or(metric = 'energy') as has_energy from verdicts
                 where machine is not null group by 1, 2) each_benchmark
           group by machine order by sum(count) desc, machine"""
    ).fetchall()


def caveats(db: Database) -> Row:
    """The machines, as verdicts name them, that are `emulated`, and those whose energy is `simulated`."""
    return one(
        db,
        """select coalesce(array_agg(distinct name) filter (where mode = 'emulated'), '{}') as emulated,
                  coalesce(array_agg(distinct name) filter (where simulated_energy), '{}') as simulated
           from settings, split_part(label, ' (', 1) name""",
    )


def other_comparisons(db: Database, most: int, *, of_boot_options: bool = False) -> list[Row]:
    """The latest that belong to no CVE, sweep or machine: what `compare` has left."""
    return db.execute(
        f"""select name, subject as title, outcome, {", ".join(HEADLINE_COLUMNS)}
            from (select * from comparisons c
                  where not exists (select from fixes where comparison_id = c.id)
                    and not exists (select from controls where comparison_id = c.id)
                    and not exists (select from requested_comparisons where comparison_id = c.id)
                    and (not %(options)s or id in (
                        select comparison_id from comparison_options where pre_options <> post_options))
                  order by created_at desc limit %(most)s) c
            cross join lateral (
                select * from standing_jobs where comparison_id = c.id order by {LATEST_FIRST} limit 1
            ) s
            {headlines("s")} order by created_at desc""",
        {"most": most, "options": of_boot_options, "benchmark": None, "machine": None},
    ).fetchall()


def points(db: Database, machine: str, family: str, most_insignificant: int) -> list[Row]:
    """The results of the families that start so, with their instruction cost. No controls, and no obsolete fixes.

    Insignificant results are left out if there are more results than `most_insignificant`.
    """
    return db.execute(
        """with shown as materialized (
               select distinct comparison_id, setting, benchmark from verdicts
               where machine = %(machine)s and not control and starts_with(family, %(family)s)
                 and (verdict in ('higher', 'lower') or not exists (
                     select from verdicts where machine = %(machine)s and not control and metric = 'runtime'
                                            and starts_with(family, %(family)s) offset %(most)s))
           ), named as materialized (
               select id as comparison_id, name from comparisons k
               where id in (select comparison_id from shown)
                 and (exists (select from current_fixes where comparison_id = k.id offset 0)
                      or not exists (select from fixes where comparison_id = k.id offset 0))
           )
           select name, benchmark, c.*,
                  case when energy_pct is null then (
                      select max(added_pct) from hits h
                      where (h.comparison_id, h.benchmark) = (s.comparison_id, s.benchmark)
                  ) end as instructions_pct
           from shown s join named using (comparison_id)
           cross join lateral (
               select time_pct, time_low, time_high, time_verdict, energy_pct, energy_verdict,
                      'layout effect' in (time_confirmation, energy_confirmation) is true as is_layout_effect
               from costs
               where (comparison_id, setting, benchmark) = (s.comparison_id, s.setting, s.benchmark) offset 0
           ) c""",
        {"machine": machine, "family": family, "most": most_insignificant},
    ).fetchall()


def energy_missing(db: Database) -> str | None:
    """Why the result that was analyzed last has no energy. None once any has."""
    row = db.execute(
        """select energy_missing from samples
           where comparison_id = (select comparison_id from verdicts order by id desc limit 1) and invalid is null
             and not exists (select from verdicts where metric = 'energy') limit 1"""
    ).fetchone()
    return row["energy_missing"] if row else None
