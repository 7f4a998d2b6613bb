-- Nothing stores a comparison's state or a job's priority. These views derive them.

create view standing_jobs as
select id as job_id, fix_id, comparison_id, plan_id, kind as stage, reason, log,
       case state when 'done' then outcome when 'failed' then 'infrastructure failed' else 'pending' end as outcome
from jobs
where state <> 'done' or outcome is not null;
comment on view standing_jobs is 'The job at which each fix, or each comparison under a plan, stands or ended.';

create view fix_outcomes as
select f.id as fix_id, f.cve_id, f.commits, f.comparison_id, f.created_at, t.plan_id, t.repository, t.branch,
       t.config_id,
       coalesce(f.outcome, ingest.outcome, later.outcome) as outcome,
       coalesce(f.reason, ingest.reason, later.reason) as reason,
       coalesce(ingest.stage, later.stage) as stage,
       coalesce(ingest.job_id, later.job_id) as job_id,
       coalesce(ingest.log, later.log) as log
from fixes f
join targets t on t.id = f.target_id
left join standing_jobs ingest on ingest.fix_id = f.id
left join standing_jobs later on later.comparison_id = f.comparison_id and later.plan_id = t.plan_id;
comment on view fix_outcomes is 'The outcome of every fix, also of those that a feed has since replaced.';

create view request_outcomes as
select r.id as request_id, r.state as request_state, r.priority, r.requested_at, o.*
from requests r
join requested_fixes rf on rf.request_id = r.id
join cves c on c.id = rf.cve_id and c.state = 'published'
join fix_outcomes o on o.fix_id = rf.fix_id
where r.state <> 'cancelled' or o.outcome <> 'pending';
comment on view request_outcomes is 'The CVEs of each request. Rejected CVEs and cancelled work are left out.';

create view cve_outcomes as
select distinct on (cve_id) cve_id, fix_id, commits, comparison_id, plan_id, repository, branch, outcome, reason, stage,
       job_id, log
from request_outcomes
order by cve_id, request_state = 'cancelled',
         max(requested_at) over (partition by cve_id, request_state = 'cancelled', branch, config_id) desc,
         outcome = 'measured' desc, stage in ('build', 'count', 'measure') desc nulls last, requested_at desc;
comment on view cve_outcomes is
    'One row per CVE that was asked for: on the branch and config asked for last, the outcome with most evidence.';

create view funnel as
select o.name as outcome, count(*) as cves, o.position
from cve_outcomes c
join outcomes o on o.name = c.outcome
group by o.name;
comment on view funnel is 'CVEs by outcome, to be ordered by position. The rows add up to cve_outcomes.';

create view wanted_jobs as
select j.id as job_id, j.kind, w.request_id, w.priority, w.cve_id
from jobs j
cross join lateral (
    select r.id as request_id, r.priority, rf.cve_id
    from (
        select j.fix_id
        union all
        select f.id from fixes f join targets t on t.id = f.target_id
        where f.comparison_id = j.comparison_id and t.plan_id = j.plan_id
    ) served
    join requested_fixes rf on rf.fix_id = served.fix_id
    join requests r on r.id = rf.request_id and r.state = 'active'
    join cves c on c.id = rf.cve_id and c.state = 'published'
    offset 0  -- look up per job, so that finished work costs nothing
) w
where j.state in ('queued', 'running');
comment on view wanted_jobs is 'Unfinished jobs, once for each active request and CVE that waits for them.';

create view valid_samples as
select c.name as comparison, s.benchmark, s.side, s.seconds::float8, s.joules::float8, s.boot::text, s.block,
       t.label as setting, s.work, s.comparison_id, s.taken_at
from samples s
join comparisons c on c.id = s.comparison_id
join settings t on t.id = s.setting_id
where s.invalid is null;
comment on view valid_samples is 'The samples that count, in the columns of a samples file.';
