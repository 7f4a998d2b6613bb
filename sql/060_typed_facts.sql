-- Facts that could be read only from a label or a sentence get columns of their own.

alter table settings add simulated_energy boolean not null default false;
update settings set simulated_energy = true where energy_source like '%simulated%';

alter table verdicts add mode text, add simulated_energy boolean not null default false;
update verdicts v set (mode, simulated_energy) = (t.mode, t.simulated_energy) from settings t where t.label = v.setting;

create or replace view valid_samples as
select c.name as comparison, s.benchmark, s.side, s.seconds::float8, s.joules::float8, s.boot::text, s.block,
       t.label as setting, s.work, s.comparison_id, s.taken_at,
       t.layout, s.design, c.pre_kernel = c.post_kernel and o.pre_options = o.post_options as control,
       s.core_joules::float8, s.dram_joules::float8, s.wall_joules::float8, t.machine, t.mode,
       s.withdrawn, s.energy_withdrawn, t.simulated_energy
from judged_samples s
join comparisons c on c.id = s.comparison_id
join comparison_options o using (comparison_id)
join settings t on t.id = s.setting_id
where s.invalid is null;

-- The kind of an invalid run. A package that the guest lacked was our failure, and says nothing about the kernel.
alter table samples add fault text check (fault in ('skipped', 'disturbed', 'failed'));
alter table samples disable trigger append_only;
update samples set fault = case
    when invalid like 'skipped: %' and invalid not like '%the guest lacks the package%' then 'skipped'
    when invalid like 'disturbed: %' then 'disturbed'
    else 'failed'
end where invalid is not null;
alter table samples enable trigger append_only;

alter table machines add is_unreachable boolean not null default false;   -- that is why it is paused
update machines set is_unreachable = true where paused_reason like 'It does not answer.%';
