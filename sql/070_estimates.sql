-- Estimates in cycles, from emulation. No table or view here mixes them with measurements.

insert into outcomes values ('estimated', 155);

create table estimates (
    comparison_id hash not null references comparisons,
    plan_id hash not null references plans,
    benchmark text not null,
    unit text not null,                        -- of work: cycles and instructions are for one of these
    model text not null,                       -- its name; the plan has its prices
    verdict text not null check (verdict in ('higher', 'lower', 'negligible', 'inconclusive')),
    cycles_pre double precision,
    cycles_added double precision,
    overhead_pct double precision,
    low_pct double precision,
    high_pct double precision,
    margin_pct double precision,
    causes jsonb not null default '[]',
    made_of jsonb not null default '[]',
    unpriced text[] not null default '{}',
    instructions_pre double precision,
    instructions_added double precision,
    unrelated_pct double precision,
    energy_pct double precision,
    states integer not null default 0 check (states >= 0),
    problem text,                              -- why it has no figures
    is_skipped boolean not null default false, -- a kernel lacks what the benchmark needs
    estimated_at timestamptz not null default now(),
    primary key (comparison_id, plan_id, benchmark),
    constraint ordered_range check (low_pct <= high_pct),
    constraint decided_by_a_range check (verdict = 'inconclusive' or num_nulls(low_pct, high_pct) = 0),
    constraint figures_or_problem check ((overhead_pct is null) = (problem is not null))
);

create view estimated_costs as
select c.name as comparison, array(select distinct cve::text from current_fixes f where f.comparison_id = c.id order by 1) as cves,
       e.*
from estimates e
join comparisons c on c.id = e.comparison_id;
comment on view estimated_costs is 'Estimates in cycles, not measurements: one row per comparison, plan and benchmark.';

create or replace view cve_outcomes as
select distinct on (cve_id) cve_id, fix_id, commits, comparison_id, plan_id, repository, branch, outcome, reason, stage,
       job_id, log
from request_outcomes
order by cve_id, request_state = 'cancelled',
         max(requested_at) over (partition by cve_id, request_state = 'cancelled', branch, config_id) desc,
         outcome = 'measured' desc, stage in ('build', 'profile', 'count', 'estimate', 'measure') desc nulls last,
         requested_at desc;

-- Where no prefilter chooses the benchmarks, the estimate job does all the emulating.
update jobs set kind = 'estimate'
where kind in ('profile', 'count') and (state <> 'done' or outcome is not null)
  and plan_id in (select id from plans where plan ->> 'prefilter' = 'none' and (plan ->> 'pairs')::integer > 0);
