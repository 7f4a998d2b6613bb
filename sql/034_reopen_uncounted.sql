-- A package that failed to download, or breakpoints that were never set, could end a comparison as `not exercised`.
-- Tier 2 kept no trace of that, so all of them start again. So do those that kept or measured too few benchmarks.

create temporary table reopened on commit drop as
select comparison_id, plan_id from jobs where outcome = 'not exercised'
union
select comparison_id, plan_id from jobs
where state = 'done'
  and (reason like '%the guest lacks the package%' or reason like '%cannot load the counting plugin%' and kind = 'count')
union
select comparison_id, plan_id from hits where reason like '%the guest lacks the package%';

delete from hits where (comparison_id, plan_id) in (select * from reopened);
delete from audits where (comparison_id, plan_id) in (select * from reopened);
delete from jobs j
where (comparison_id, plan_id) in (select * from reopened)
  and id > (select min(id) from jobs where (comparison_id, plan_id) = (j.comparison_id, j.plan_id));
update jobs
set state = 'queued', attempts = 0, token = null, lease_until = null, outcome = null, reason = null, log = null,
    queued_at = now(), finished_at = null
where (comparison_id, plan_id) in (select * from reopened);

-- The maps of base releases may rest on the same gaps.
delete from derived;
