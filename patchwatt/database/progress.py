"""The queue and the backfills as `status` counts them, but in joins that stay quick when all is still pending."""

from patchwatt.database.connection import Database, Row, one
from patchwatt.kinds import Kind


def queue_and_backfills(db: Database) -> tuple[dict[Kind, int], list[Row]]:
    row = one(
        db,
        """with unfinished as materialized (select * from jobs where state in ('queued', 'running')),
           waiting as materialized (
               select job_id, kind, request_id from (
                   select id as job_id, kind, fix_id from unfinished where fix_id is not null
                   union all
                   select j.id, j.kind, f.id from unfinished j join fixes f using (comparison_id)
                   join targets t on (t.id, t.plan_id) = (f.target_id, j.plan_id)
               ) served join requested_fixes using (fix_id)
               where cve_id not in (select id from cves where state = 'rejected')
           )
           select (select json_object_agg(kind, count) from (
                       select kind, count(distinct job_id) from (
                           select job_id, kind, request_id from waiting
                           union all select job_id, kind, request_id from requested_comparison_jobs
                       ) wanted where request_id in (select id from requests where state = 'active') group by kind
                   ) counted) as queue,
                  array(select json_build_object(
                            'versions', scope, 'branch', branch, 'state', state,
                            'cves', (select count(*) from requested_fixes where request_id = r.id
                                     and cve_id not in (select id from cves where state = 'rejected')),
                            'pending', (select count(*) from waiting where request_id = r.id))
                        from requests r join targets t on t.id = target_id
                        where kind = 'backfill' and state <> 'cancelled' order by r.id) as backfills""",
    )
    counts = row["queue"] or {}
    return {kind: counts[kind] for kind in Kind if kind in counts}, row["backfills"]
