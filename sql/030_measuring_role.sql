-- The rows that a measuring worker's role may touch. Its tables and columns are in patchwatt/database/roles.py.
-- A role belongs to the server, so no policy names it: a backup could not be restored where it is missing.

create function is_measuring_role() returns boolean language sql stable as $$
    select current_user = 'patchwatt_measure'
$$;

alter table jobs enable row level security;
create policy others on jobs using (not is_measuring_role());
create policy measuring_reads on jobs for select using (kind in ('measure', 'confirm'));
create policy measuring_updates on jobs for update
    using (kind in ('measure', 'confirm')) with check (outcome is distinct from 'measured');
create policy measuring_queues on jobs for insert with check (
    kind = 'measure' and comparison_id in (select comparison_id from controls)
    or kind in ('relayout', 'analyze')
);

alter table comparisons enable row level security;
create policy everyone on comparisons using (true) with check (
    not is_measuring_role()
    or repository is null and (pre_kernel, pre_options) = (post_kernel, post_options) and name like 'control on %'
);

-- That role writes no verdicts, so the control plane analyzes its controls.
create or replace view wanted_jobs as
select job_id, kind, request_id, priority, cve_id::text, cve_id::text as name from wanted_fix_jobs
union all
select j.job_id, j.kind, r.id, r.priority, null, j.label
from requested_comparison_jobs j
join requests r on r.id = j.request_id and r.state = 'active'
union all
select j.id, j.kind, null, 0, null, c.name
from jobs j
join controls using (comparison_id)
join comparisons c on c.id = j.comparison_id
where j.kind = 'analyze' and j.state in ('queued', 'running');
