-- Views for the dashboard, Grafana and notebooks. docs/dashboard.md says what each column means.

-- The first two folders of the first file, passing over files that only accompany a change.
create function subsystem_of(files text[]) returns text language sql immutable as $$
    select case when split_part(file, '/', 3) <> '' then split_part(file, '/', 1) || '/' || split_part(file, '/', 2)
                else split_part(file, '/', 1) end
    from unnest(files) with ordinality listed (file, place)
    order by split_part(file, '/', 1) in ('include', 'Documentation', 'tools', 'MAINTAINERS', 'Makefile'), place
    limit 1
$$;

-- The release that brought a CVE's fix to a branch. Mainline's, where the feeds name no backport.
create function version_on(branch text, record jsonb) returns text language sql immutable as $$
    select coalesce(
        jsonb_path_query_first(record, '$.backports[*] ? (@.branch == $name).fixed_in', jsonb_build_object('name', branch))
            #>> '{}',
        record ->> 'fixed_in')
$$;

create view cve_list as
select c.id as cve, coalesce(c.title, k.subject) as title, o.branch,
       case when o.branch like '%.y' then version_on(o.branch, c.record) else c.fixed_in end as version,
       subsystem_of(f.files) as subsystem, f.files,
       coalesce(o.outcome, case c.state when 'rejected' then 'rejected' else 'not asked for' end) as outcome,
       o.reason, c.first_seen,
       case when o.outcome not in ('pending', 'infrastructure failed') then coalesce(j.finished_at, x.created_at) end
           as decided_at,
       o.comparison_id, o.plan_id
from cves c
left join cve_outcomes o on o.cve_id = c.id
left join comparisons k on k.id = o.comparison_id
left join jobs j on j.id = o.job_id
left join fixes x on x.id = o.fix_id
cross join lateral (select case when cardinality(k.files) > 0 then k.files else c.files end as files) f;
comment on view cve_list is 'One row per known CVE, with its outcome.';

-- A higher verdict that other code layouts have not contradicted.
create function is_cost(verdict text, confirmation text) returns boolean language sql immutable as $$
    select verdict = 'higher' and confirmation is distinct from 'layout effect'
$$;
create index on verdicts (comparison_id, metric, is_cost(verdict, confirmation), overhead_pct);

create view costs as
select t.comparison_id, t.benchmark, t.machine, t.setting, t.family, t.control, t.n_pairs,
       t.overhead_pct as time_pct, t.ci_low as time_low, t.ci_high as time_high, t.verdict as time_verdict,
       t.confirmation as time_confirmation, t.noise_floor_pct as time_floor_pct,
       e.overhead_pct as energy_pct, e.ci_low as energy_low, e.ci_high as energy_high, e.verdict as energy_verdict,
       e.confirmation as energy_confirmation, e.noise_floor_pct as energy_floor_pct, e.power_pct, e.power_verdict
from verdicts t
left join verdicts e
    on (e.comparison_id, e.setting, e.benchmark, e.metric) = (t.comparison_id, t.setting, t.benchmark, 'energy')
where t.metric = 'runtime' and t.overhead_pct is not null;
comment on view costs is 'Time beside energy: one row per comparison, benchmark and setting.';

-- What the changed functions add, in percent of the whole kernel's instructions. Null unless the start states agree.
create function steady_instructions_pct(instructions jsonb) returns float8 language sql immutable as $$
    select case when high - low <= greatest(1, abs(mean)) then 100 * mean / nullif(total, 0) end
    from (select (instructions #> '{changed,mean}')::float8, (instructions #> '{changed,low}')::float8,
                 (instructions #> '{changed,high}')::float8, (instructions #> '{whole,pre}')::float8)
        counted (mean, low, high, total)
$$;
alter table hits add added_pct float8 generated always as (steady_instructions_pct(instructions)) stored;
create index on hits (comparison_id, plan_id, added_pct desc nulls last) where instructions -> 'changed' <> 'null';

create view instruction_costs as
select comparison_id, plan_id, benchmark, instructions ->> 'unit' as unit,
       (instructions #> '{changed,mean}')::float8 as added,
       (instructions #> '{changed,low}')::float8 as added_low,
       (instructions #> '{changed,high}')::float8 as added_high,
       added_pct,
       (instructions #> '{whole,pre}')::float8 as kernel_total
from hits
where instructions -> 'changed' <> 'null';
comment on view instruction_costs is 'Emulated kernel instructions per unit of work, by comparison, plan and benchmark.';

create view cve_costs as
select l.cve, l.title, l.version, l.subsystem, c.*
from cve_list l
join costs c using (comparison_id)
where l.outcome = 'measured';
comment on view cve_costs is 'The costs of each measured CVE: one row per CVE, benchmark and setting.';

create view current_fixes as
select f.comparison_id, f.cve_id as cve
from fixes f
join cves c on c.id = f.cve_id and c.state = 'published'
where exists (select from requested_fixes where fix_id = f.id);
comment on view current_fixes is 'The comparisons of CVEs, without those of rejected CVEs and of replaced fixes.';

-- A fix is announced once on each channel.
create table notifications (
    comparison_id hash not null references comparisons,
    channel text not null,
    sent_at timestamptz not null default now(),
    primary key (comparison_id, channel)
);
