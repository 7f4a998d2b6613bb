-- A job that measures never builds. If a kernel is gone, it steps aside for a builder and is then queued again.

-- Call it in the transaction that finishes the job. At any other time a job stands, and it changes nothing.
create function send_back(job bigint, stage text) returns void language sql security definer as $$
    insert into jobs (kind, comparison_id, plan_id)
    select stage, comparison_id, plan_id from jobs j
    where id = job and (kind, stage) in (('measure', 'build'), ('confirm', 'build'), ('confirm', 'relayout'))
      and not exists (select from standing_jobs where (comparison_id, plan_id) = (j.comparison_id, j.plan_id))
    on conflict (comparison_id, plan_id, kind) do update
        set state = 'queued', attempts = 0, reason = null, log = null, queued_at = now(), finished_at = null
$$;

-- It has its owner's rights, so a caller's temporary table must not stand in for one of ours.
do $$ begin
    execute format('alter function send_back set search_path = %I, pg_temp', current_schema());
end $$;

-- The successor of a job that ran again is there already, so nothing was queued. The one that stepped aside keeps its
-- machine, and its count of tries, so that a kernel which never arrives does not send it back for ever.
create function resume_measuring() returns trigger language plpgsql as $$
begin
    update jobs set state = 'queued', reason = null, queued_at = now(), finished_at = null
    where id = (select id from jobs where (comparison_id, plan_id) = (new.comparison_id, new.plan_id)
                and kind in ('measure', 'confirm') order by kind = 'confirm' desc limit 1)
      and not exists (select from standing_jobs where (comparison_id, plan_id) = (new.comparison_id, new.plan_id));
    return null;
end $$;

create constraint trigger resume_measuring after update of state on jobs initially deferred
    for each row when (new.kind in ('build', 'count', 'relayout') and new.state = 'done' and new.outcome is null)
    execute function resume_measuring();
