-- A verdict's row keeps nothing that changes with each new test of its family. Its q-value and noise floor are derived
-- when it is read, so analyzing one comparison writes only its own rows and the few verdicts that it overturns.

-- What a machine's controls show: for each benchmark, and for all of them where none is named.
create table noise_floors (
    machine text not null,
    metric text not null,
    benchmark text,
    controls integer not null,
    floor_pct double precision not null,
    unique (machine, metric, benchmark)
);

create function noise_floor(machine text, metric text, benchmark text) returns setof noise_floors
language sql stable as $$
    select * from noise_floors f
    where (f.machine, f.metric) = ($1, $2) and coalesce(f.benchmark = $3, true)
    order by f.benchmark nulls last limit 1
$$;

create or replace view costs as
select t.comparison_id, t.benchmark, t.machine, t.setting, t.family, t.control, t.n_pairs,
       t.overhead_pct as time_pct, t.ci_low as time_low, t.ci_high as time_high, t.verdict as time_verdict,
       t.confirmation as time_confirmation,
       (select floor_pct from noise_floor(t.machine, t.metric, t.benchmark)) as time_floor_pct,
       e.overhead_pct as energy_pct, e.ci_low as energy_low, e.ci_high as energy_high, e.verdict as energy_verdict,
       e.confirmation as energy_confirmation,
       (select floor_pct from noise_floor(e.machine, e.metric, e.benchmark)) as energy_floor_pct,
       e.power_pct, e.power_verdict
from verdicts t
left join verdicts e
    on (e.comparison_id, e.setting, e.benchmark, e.metric) = (t.comparison_id, t.setting, t.benchmark, 'energy')
where t.metric = 'runtime' and t.overhead_pct is not null;

alter table verdicts
    drop family_size, drop q_value, drop power_q_value, drop noise_floor_pct, drop noise_floor_from,
    add power_uncorrected_verdict text;

-- How many tests of a family have a p-value, so that a job need not count them.
create table family_sizes (
    family text not null,
    machine text not null,
    tests integer not null,
    power_tests integer not null,
    primary key (family, machine)
);

-- For each kind of test: those that can be discoveries, and those whose verdict the correction can change.
create index on verdicts (family, machine, p_value) where uncorrected_verdict <> 'negligible';
create index on verdicts (family, machine, (verdict = 'inconclusive'), p_value)
    where uncorrected_verdict in ('higher', 'lower');
create index on verdicts (family, machine, power_p_value) where power_uncorrected_verdict <> 'negligible';
create index on verdicts (family, machine, (power_verdict = 'inconclusive'), power_p_value)
    where power_uncorrected_verdict in ('higher', 'lower');
create index on verdicts (machine) where control;

-- The command that applies this computes all verdicts again from the samples.
create index on analyses (method);
update analyses set method = 'none';
insert into analyses select distinct comparison_id, 0, 'none', 1 from samples on conflict do nothing;
delete from verdicts;
