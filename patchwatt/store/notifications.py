"""Which fixes are to be announced, and which have been."""

from collections.abc import Sequence

from patchwatt.store.database import Database, Row


def due(db: Database, channel: str, above_pct: float) -> list[Row]:
    """Measured fixes whose interval lies above the threshold, and that other code layouts confirm if there are any."""
    return db.execute(
        """select comparison_id as id, cves, title, results from (
               select comparison_id, array_agg(cve::text order by cve) as cves, min(title) as title from listed_cves l
               where outcome = 'measured'
                 and not exists (select from notifications where (comparison_id, channel) = (l.comparison_id, %s))
               group by comparison_id
           ) fix cross join lateral (
               select json_agg(each order by overhead_pct desc) as results, max(overhead_pct) as most from (
                   select benchmark, metric, overhead_pct, ci_low, ci_high, machine, confirmation from verdicts
                   where comparison_id = fix.comparison_id and verdict = 'higher' and ci_low > %s
                     and coalesce(confirmation = 'confirmed',
                                  not exists (select from layouts where comparison_id = fix.comparison_id))
               ) each
           ) found where results is not null order by most desc""",
        [channel, above_pct],
    ).fetchall()


def mark_sent(db: Database, channel: str, comparison_ids: Sequence[str]) -> None:
    query = "insert into notifications (comparison_id, channel) select unnest(%s::text[]), %s"
    db.execute(query, [list(comparison_ids), channel])
