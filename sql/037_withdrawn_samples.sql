-- Samples are append-only. Those that their own records put in doubt stay whole, in views and exports too, and carry
-- the reason why they reach no verdict.

alter table settings
    add native_boot text,
    add energy_withdrawn text;                 -- why its RAPL joules do not count

update settings set energy_withdrawn = 'energy filtering was on' where 'energy filtering is on' = any(untuned);

create table withdrawn_boots (
    boot uuid primary key references boots,
    reason text not null
);

with boot as (
    select id, evidence, command_line ~ ' patchwatt\.boot=' as is_native,
           command_line !~ '^BOOT_IMAGE=' as is_kexec,
           split_part(command_line, 'oops=panic', 1) as machines_own,   -- the variant's options come later
           regexp_match(release, '^(\d{1,9})\.(\d{1,9})\.(\d{1,9})')::integer[] as version
    from boots
), judged as (
    select id, case
        when evidence->'active' in ('{"l1tf": "conditional L1D flushes"}', '{"l1tf": "L1D flushes"}',
                                    '{"kvm.nx_huge_pages": "split huge pages"}',
                                    '{"mmio_stale_data": "buffer clearing"}')   -- so without MDS and TAA
             and coalesce(evidence->>'smt', '') not in ('off', 'forceoff')
            then 'its only mitigation acts on virtual machines, and none was running'
        when is_native and machines_own ~ '(^| )(nohz[-_]full=|rcu[-_]nocb|isolcpus=\S*nohz,)'
            then 'native mode kept nohz_full or rcu_nocbs'
        when is_native and is_kexec and version < '{6,3}' and not exists (
            -- The first stable releases that clear what they inherit.
            select from unnest('{4.14.308, 4.19.276, 5.4.235, 5.10.173, 5.15.99, 6.1.16, 6.2.3}'::text[]) name,
                        cast(string_to_array(name, '.') as integer[]) fixed
            where version[:2] = fixed[:2] and version >= fixed
        ) then 'kexec may have left IBRS on'
    end as reason from boot
)
insert into withdrawn_boots select * from judged where reason is not null;

create view judged_samples as
select s.*, t.energy_withdrawn,
       case when s.invalid is null then coalesce(w.reason, case when s.disturbances <> '{}' and t.mode <> 'emulated'
           then 'disturbed: ' || array_to_string(s.disturbances, '; ') end) end as withdrawn
from samples s
join settings t on t.id = s.setting_id
left join withdrawn_boots w on w.boot = s.boot;

create or replace view valid_samples as
select c.name as comparison, s.benchmark, s.side, s.seconds::float8, s.joules::float8, s.boot::text, s.block,
       t.label as setting, s.work, s.comparison_id, s.taken_at,
       t.layout, s.design, c.pre_kernel = c.post_kernel and c.pre_options = c.post_options as control,
       s.core_joules::float8, s.dram_joules::float8, s.wall_joules::float8, t.machine, t.mode,
       s.withdrawn, s.energy_withdrawn
from judged_samples s
join comparisons c on c.id = s.comparison_id
join settings t on t.id = s.setting_id
where s.invalid is null;

create or replace view valid_counts as
select c.name as comparison, n.benchmark, n.side, n.block, n.boot::text, n.pass, n.event, n.value, n.work,
       n.seconds::float8, t.label as setting, t.machine, t.mode, t.host_cpu, n.comparison_id, w.reason as withdrawn
from counts n
join comparisons c on c.id = n.comparison_id
join settings t on t.id = n.setting_id
left join withdrawn_boots w on w.boot = n.boot
where n.value is not null;

update analyses set method = 'none'
where comparison_id in (select comparison_id from valid_samples where num_nonnulls(withdrawn, energy_withdrawn) > 0);

-- A comparison with no run left on a side of some benchmark is measured again, unless it is a machine's control.
create temporary table to_measure_again on commit drop as
select id, comparison_id, plan_id from jobs
where kind = 'measure' and state = 'done' and outcome is null
  and comparison_id in (
      select comparison_id from valid_samples where layout is null
      group by comparison_id, benchmark, side having bool_and(withdrawn is not null)
      except select comparison_id from controls
  )
  and (comparison_id, plan_id) in (
      select comparison_id, plan_id from standing_jobs where stage in ('relayout', 'confirm', 'analyze')
  );

delete from jobs
where kind in ('relayout', 'confirm', 'analyze')
  and (comparison_id, plan_id) in (select comparison_id, plan_id from to_measure_again);
update jobs set state = 'queued', attempts = 0, reason = null, log = null, queued_at = now(), finished_at = null
where id in (select id from to_measure_again);
