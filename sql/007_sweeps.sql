-- Requests for comparisons that no CVE leads to, and the sweeps among them.

insert into outcomes values ('fell back', 112), ('does not apply', 114), ('not proven', 116);

alter table requests
    alter target_id drop not null,
    drop constraint requests_kind_check,
    add constraint requests_kind_check check (kind in ('run', 'follow', 'sweep', 'backfill')),
    add constraint cves_have_a_target check (target_id is not null or kind not in ('run', 'follow', 'backfill'));
create unique index on requests (kind, md5(scope)) where target_id is null;

create table requested_comparisons (
    request_id integer not null references requests,
    comparison_id hash not null references comparisons,
    plan_id hash not null references plans,
    position integer not null,
    label text not null,                       -- its name within the request
    leader_id hash references comparisons,     -- goes first, so that a kernel that fails to build or boot fails once
    primary key (request_id, comparison_id, plan_id)
);
create index on requested_comparisons (comparison_id, plan_id);

create table sweeps (
    request_id integer primary key references requests,
    kernel text not null,                      -- as the user named it
    groups jsonb not null                      -- of each benchmark; a workload's file may be gone when results are read
);

-- The settings in which a measure job last ran.
create table job_settings (
    job_id bigint primary key references jobs on delete cascade,
    setting_ids text[] not null
);

create view requested_comparison_jobs as
select j.id as job_id, j.kind, rc.request_id, rc.label
from jobs j
join requested_comparisons rc using (comparison_id, plan_id)
where j.state in ('queued', 'running')
  and not exists (
      select from standing_jobs leader
      where (leader.comparison_id, leader.plan_id, leader.stage) = (rc.leader_id, rc.plan_id, j.kind)
        and leader.stage in ('build', 'measure')
  );
comment on view requested_comparison_jobs is
    'Unfinished jobs of any kind for requested comparisons, but for those whose leader has not got past that stage.';

alter view wanted_jobs rename to wanted_fix_jobs;

create view wanted_jobs as
select job_id, kind, request_id, priority, cve_id::text, cve_id::text as name from wanted_fix_jobs
union all
select j.job_id, j.kind, r.id, r.priority, null, j.label
from requested_comparison_jobs j
join requests r on r.id = j.request_id and r.state = 'active';
comment on view wanted_jobs is 'Unfinished jobs, once for each active request and each CVE or comparison that waits.';
