-- What estimates send to the measuring machine, and how its measurements bear them out.

create table triage (
    comparison_id hash not null references comparisons,
    plan_id hash not null references plans,
    benchmark text not null,
    why text not null,                         -- it is timed or not: `Why` in patchwatt/analysis/triage.py
    primary key (comparison_id, plan_id, benchmark)
);

-- What kept a comparison from any estimate. It becomes the outcome only if nothing can be timed either.
create table emulation_findings (
    comparison_id hash not null references comparisons,
    plan_id hash not null references plans,
    outcome text not null references outcomes,
    reason text not null,
    log text,
    primary key (comparison_id, plan_id)
);

create index on estimates (estimated_at);

-- A kernel against itself would agree for free, and estimates leave the luck of code layout out on purpose.
create view estimate_checks as
select distinct on (comparison_id, benchmark, e.model, v.machine)
       comparison_id, benchmark, e.model, v.machine,
       e.overhead_pct as estimated_pct, e.low_pct as estimated_low, e.high_pct as estimated_high,
       v.overhead_pct as measured_pct, v.ci_low as measured_low, v.ci_high as measured_high,
       v.ci_low <= e.high_pct and e.low_pct <= v.ci_high as agrees,
       is_judged,
       case when is_judged and sign(e.overhead_pct) = sign(v.overhead_pct)
            then greatest(e.overhead_pct / v.overhead_pct, v.overhead_pct / e.overhead_pct) end as factor,
       is_audit,
       is_audit and v.verdict = 'higher' and v.overhead_pct > v.margin_pct as is_missed_cost
from estimates e
join verdicts v using (comparison_id, benchmark)
cross join lateral (
    select v.verdict in ('higher', 'lower') and greatest(v.ci_low, -v.ci_high) > v.margin_pct as is_judged,
           exists (select from triage t
                   where (t.comparison_id, t.benchmark, t.why) = (e.comparison_id, e.benchmark, 'audit')) as is_audit
) facts
where v.metric = 'runtime' and v.mode in ('kvm', 'native') and num_nulls(v.ci_low, e.low_pct) = 0
  and not v.control and v.confirmation is distinct from 'layout effect'
order by comparison_id, benchmark, e.model, v.machine, e.estimated_at desc, v.id desc;
comment on view estimate_checks is 'The latest estimate beside the latest runtime that each machine measured on hardware.';

create view model_errors as
select machine, model, count(*) as pairs, count(*) filter (where agrees) as agreeing,
       count(*) filter (where is_judged) as judged,
       -- An estimate without the measurement's sign is infinitely far off. Of two middle factors, this is the worse.
       nullif(percentile_disc(0.5) within group (order by coalesce(factor, 'infinity') desc) filter (where is_judged),
              'infinity') as median_factor,
       count(*) filter (where is_audit) as audits, count(*) filter (where is_missed_cost) as missed_costs
from estimate_checks
group by machine, model;
comment on view model_errors is 'How far each CPU model''s estimates have been from each machine''s measurements.';
