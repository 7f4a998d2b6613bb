-- Tiers 1 and 2 judged a change by its release's base, whatever lay between that and the change's parent.
-- Unless the base is that parent, what they dismissed is screened again. So is a change that was counted without the
-- benchmarks that tier 2 ruled out.

alter table hits add column is_ruled_out boolean not null default false;  -- by tier 2, so that tier 3 does not count it
update hits set is_ruled_out = true, reason = 'not counted: tier 2 ruled it out'
where reason = 'not counted: tier 2 ruled it out on the base release';

create temporary table screened_again on commit drop as
select comparison_id, plan_id
from (select comparison_id, plan_id from jobs where kind = 'screen' and outcome in ('not in this build', 'not exercised')
      union
      select comparison_id, plan_id from hits where is_ruled_out) dismissed
join comparisons c on c.id = comparison_id
where not exists (select from bases b where (b.config_id, b.commit) = (c.config_id, c.pre_commit));

delete from hits where (comparison_id, plan_id) in (select * from screened_again);
delete from jobs where (comparison_id, plan_id) in (select * from screened_again) and kind <> 'screen';
update jobs set state = 'queued', attempts = 0, outcome = null, reason = null, queued_at = now(), finished_at = null
where (comparison_id, plan_id) in (select * from screened_again) and state = 'done';

-- A merge was charged with all that it brought. Only its subject tells it here, and the ingest job makes sure. The
-- comparison keeps its samples, and gets its name back if it is the fix after all.

create temporary table merges on commit drop as
select f.id as fix_id, f.cve_id, comparison_id from fixes f join comparisons c on c.id = comparison_id
where c.subject ~* '^merged?\s';

update comparisons set name = name || ' (' || left(id, 8) || ')'
where (id, name) in (select comparison_id, cve_id from merges);
update fixes set comparison_id = null where id in (select fix_id from merges);
update jobs set state = 'queued', attempts = 0, outcome = null, reason = null, queued_at = now(), finished_at = null
where fix_id in (select fix_id from merges) and state = 'done';
