-- A sweep's control also leads through the estimate job. If it ends as estimated, there is nothing more to wait for.
create or replace view requested_comparison_jobs as
select j.id as job_id, j.kind, rc.request_id, rc.label
from jobs j
join requested_comparisons rc using (comparison_id, plan_id)
where j.state in ('queued', 'running')
  and not exists (
      select from standing_jobs leader
      where (leader.comparison_id, leader.plan_id, leader.stage) = (rc.leader_id, rc.plan_id, j.kind)
        and leader.stage in ('build', 'estimate', 'measure') and leader.outcome <> 'estimated'
  );
