"""Which fixes are to be announced, and which have been."""

from collections.abc import Sequence

from patchwatt.database.connection import Database, Row


def due(db: Database, channel: str, above_pct: float) -> list[Row]:
    """Measured fixes whose interval lies above the threshold, and that other code layouts confirm if there are any.

    On every branch and config that was asked for, though the dashboard lists a CVE with only one.
    """
    return db.execute(
        """with found as materialized (
               select comparison_id, max(overhead_pct) as most, json_agg((select one from (
                          select benchmark, metric, overhead_pct, ci_low, ci_high, machine, confirmation
                      ) one) order by overhead_pct desc) as results
               from verdicts v
               where verdict = 'higher' and ci_low > %s
                 and coalesce(confirmation = 'confirmed',
                              not exists (select from layouts where comparison_id = v.comparison_id))
                 and not exists (select from notifications where (comparison_id, channel) = (v.comparison_id, %s))
               group by comparison_id
           )
           select k.id, cves, coalesce(title, k.subject) as title, results
           from found join comparisons k on k.id = comparison_id cross join lateral (
               select array_agg(distinct cve_id::text order by cve_id::text) as cves, min(title) as title
               from request_outcomes o join cves on id = cve_id where o.comparison_id = k.id and outcome = 'measured'
           ) fix where cves is not null order by most desc""",
        [above_pct, channel],
    ).fetchall()


def mark_sent(db: Database, channel: str, comparison_ids: Sequence[str]) -> None:
    query = "insert into notifications (comparison_id, channel) select unnest(%s::text[]), %s"
    db.execute(query, [list(comparison_ids), channel])
