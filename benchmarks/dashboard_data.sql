-- Invented results for the CVEs that dashboard_data.py has stored.

set local session_replication_role = replica;  -- checking five million foreign keys would take most of the time
select setseed(0.5);
create function pg_temp.id(text) returns hash language sql as $$ select encode(sha256($1::bytea), 'hex')::hash $$;
create function pg_temp.noise() returns float8 language sql as $$ select (random() + random() + random() - 1.5) * 2 $$;

insert into feeds values ('invented', null, %(cves)s, '{}', now());
insert into kernels select id, 'gcc 12', jsonb_build_object('id', id, 'image', id), '{}' from pg_temp.id('kernel') id;
insert into machines (name, mode, energy_source, findings, control_kernel, control_options, resumed_at)
values ('invented', 'kvm', 'simulated', '[{"check": "turbo", "status": "ok", "detail": "off", "cure": null}]',
        pg_temp.id('kernel'), '', now() - interval '2 years');
insert into settings (id, label, machine, mode, host_cpu, host_kernel, benchmark_version, energy_source,
                      simulated_energy)
select pg_temp.id(name), format('kvm on invented, simulated energy (%%s)', name), 'invented', 'kvm', 'no CPU', '6.12',
       name, 'simulated', true
from unnest(%(benchmarks)s::text[]) name;

-- One backfill. Of each 100 CVEs, 10 are measured and 15 pending.
create temporary table ended on commit drop as
select id as cve, pg_temp.id(id) as id, files, title, now() - interval '2 years' * random() as ended_at,
       record #>> '{fixes,0}' as commit, outcome, stages
from (select *, row_number() over (order by md5(id)) %% 100 as share from cves) numbered
join (values (0, 9, 'measured', 6), (10, 24, 'pending', 2), (25, 84, 'not in this build', 2),
             (85, 94, 'not exercised', 4), (95, 97, 'same machine code', 4), (98, 99, 'did not compile', 3))
    kinds (first, last, outcome, stages) on share between first and last;
insert into targets values (pg_temp.id('target'), '/invented/linux', 'mainline', %(config)s, %(plan)s);
insert into requests (kind, scope, target_id, priority) values ('backfill', '4.0..6.19', pg_temp.id('target'), 10);
insert into comparisons (id, name, subject, files, pre_variant, post_variant)
select id, cve, title, files, add_variant('', null, '/invented/linux', left(id, 40), %(config)s),
       add_variant('', null, '/invented/linux', commit, %(config)s)
from ended;
insert into fixes (id, cve_id, target_id, commits, comparison_id)
select id, cve, pg_temp.id('target'), array[commit], id from ended;
insert into requested_fixes select (select id from requests), cve, id from ended;
insert into jobs (kind, fix_id, comparison_id, plan_id, state, outcome, reason, started_at, finished_at)
select kind, case when place = 1 then id end, case when place > 1 then id end, case when place > 1 then %(plan)s end,
       case when place = stages and outcome = 'pending' then 'queued' else 'done' end,
       case when place = stages then nullif(outcome, 'pending') end,
       case when place = stages and outcome <> 'pending' then 'This outcome is invented, and so is its reason.' end,
       ended_at, ended_at + interval '1 second' * place ^ 3
from ended
join unnest('{ingest,screen,build,count,measure,analyze}'::text[]) with ordinality each (kind, place) on place <= stages;

-- A sweep of the paper's size, and a daily control.
create temporary table others on commit drop as
select pg_temp.id(name) as id, name, number, is_swept
from (select case when n = 0 then %(control)s else format('option_%%s=on', n) end, n, true
      from generate_series(0, %(options)s) n
      union all
      select format('control %%s', n), n, false from generate_series(1, %(controls)s) n) named (name, number, is_swept);
insert into comparisons (id, name, pre_variant, post_variant, pre_kernel, post_kernel)
select id, name, add_variant('', pg_temp.id('kernel')),
       add_variant(case when is_swept and number > 0 then name else '' end, pg_temp.id('kernel')),
       pg_temp.id('kernel'), pg_temp.id('kernel')
from others;
insert into jobs (kind, comparison_id, plan_id, state, outcome, reason, started_at, finished_at)
select kind, id, %(plan)s, 'done', outcome, 'Invented.', now(), now()
from others, (values ('measure', null), ('analyze', 'measured')) each (kind, outcome);
insert into controls select id, 'invented', now() - interval '1 day' * number from others where not is_swept;
insert into requests (kind, scope, priority) values ('sweep', 'invented', 15);
insert into sweeps
select (select max(id) from requests), 'an invented kernel',
       jsonb_object_agg(name, case when name in ('apache', 'mutex', 'pmbench') then 'phoronix' else 'stress-ng' end)
from unnest(%(benchmarks)s::text[]) name;
insert into requested_comparisons
select (select max(id) from requests), id, %(plan)s, number, name from others where is_swept;
insert into job_settings
select j.id, array(select id::text from settings) from jobs j join others o on o.id = j.comparison_id where kind = 'measure';

-- One result in five has an effect, as in benchmarks/verdicts.py.
create temporary table planted on commit drop as
with chosen as (
    select id, name as benchmark, %(pairs)s as pairs, 'all CVE fixes' as family, false as control,
           (random() < 0.2)::int * (random() ^ 6 * 14 + 0.8) * sign(random() - 0.25) as effect
    from ended, lateral (select name from unnest(%(benchmarks)s::text[]) name order by md5(id || name) limit 14) kept
    where outcome = 'measured'
    union all
    select id, benchmark, case when is_swept then %(sweep_pairs)s else 6 end,
           case when is_swept then 'all boot options of kernel invented' else name end, not is_swept or number = 0,
           (is_swept and number > 0 and random() < 0.7)::int * random() ^ 4 * 12 * number
    from others, unnest(%(benchmarks)s::text[]) benchmark
    where is_swept or benchmark in ('context', 'cpu')
)
select *, pg_temp.id(benchmark) as setting_id, effect + 0.2 * pg_temp.noise() as time,
       effect * (0.85 + 0.2 * pg_temp.noise()) + 0.3 * pg_temp.noise() as energy, 0.5 + random() * 0.4 as reach
from chosen;

-- The costliest fix also has power traces and counters.
create temporary table showcase on commit drop as
select id from planted where family = 'all CVE fixes' order by greatest(time, energy) desc limit 1;

insert into counts (id, comparison_id, setting_id, benchmark, side, block, boot, pass, event, value, work, seconds)
select gen_random_uuid(), id, setting_id, benchmark, side, block, md5(side || block)::uuid, 1, event,
       1e9 * share * (1 + is_post * effect / 200 * (number %% 3 + 1) + pg_temp.noise() / 100), 50000, 20
from planted join showcase using (id), generate_series(1, %(counter_pairs)s) block,
     (values ('pre', 0), ('post', 1)) sides (side, is_post),
     unnest(%(events)s::text[], %(shares)s::float8[]) with ordinality events (event, share, number);

insert into samples (id, comparison_id, setting_id, benchmark, side, kernel_id, block, boot, seconds, joules, work,
                     power_trace)
select lpad(to_hex(row_number() over ()), 32, '0')::uuid, id, setting_id, benchmark, side, (select id from kernels),
       block, (left(id, 24) || lpad(to_hex(2 * block + is_post), 8, '0'))::uuid,
       20 * (1 + (is_post * time + random() - random()) / 100), 600 * (1 + (is_post * energy + random() - random()) / 100),
       50000,
       case when block = pairs and id = (select id from showcase) then
           array(select 30 + is_post + 3 * sin(ms / 900.0) + random() from generate_series(1, %(trace_ms)s) ms) end
from (select * from planted order by id) planted, generate_series(1, pairs) block,
     (values ('pre', 0), ('post', 1)) sides (side, is_post);

insert into verdicts (comparison_id, setting, benchmark, metric, overhead_pct, ci_low, ci_high, n_pre, n_post, n_pairs,
                      verdict, uncorrected_verdict, method, margin_pct, confirmation, machine, design, control, family,
                      mode, simulated_energy, p_value)
select p.id, s.label, benchmark, metric, value, value - reach, value + reach, pairs, pairs, pairs, verdict, verdict,
       'invented', 1, case when verdict in ('higher', 'lower') then 'confirmed' end, split_part(s.label, ' (', 1),
       'fixed', control, family, s.mode, s.simulated_energy,
       case when abs(value) > reach then 0.000001 else 0.6 end
from planted p
join settings s on s.id = p.setting_id,
lateral (values ('runtime', time), ('energy', energy)) metrics (metric, value),
lateral (select case when abs(value) + reach <= 1 then 'negligible' when value > reach then 'higher'
                     when value < -reach then 'lower' else 'inconclusive' end as verdict) judged;
insert into family_sizes select family, machine, count(*), 0 from verdicts group by 1, 2;
insert into noise_floors select distinct machine, metric, null, 1, 0.6 from verdicts;

insert into hits
select id, %(plan)s, benchmark, 5000, 5000, true, '5,000 hits on changed lines', '[]',
       jsonb_build_object(
           'benchmark', benchmark, 'unit', 'round', 'states', 4, 'problem', null, 'changed', added,
           'functions', jsonb_build_array(jsonb_build_object('name', 'invented_function', 'pre', 900, 'added', added)),
           'whole', jsonb_build_object('pre', 9000, 'post', 9000 + 90 * effect, 'difference', 90 * effect, 'spread', 5,
                                       'verdict', case sign(effect) when 1 then 'more' when -1 then 'fewer'
                                                                    else 'inconclusive' end))
from planted,
lateral (select jsonb_build_object('mean', 60 * effect + 2, 'low', 60 * effect + 1.8, 'high', 60 * effect + 2.3) as added) counted
where family = 'all CVE fixes';
