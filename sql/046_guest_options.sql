alter table settings add guest_options text;   -- the boot options that make a guest like the bare machine

insert into withdrawn_boots
select distinct b.id, 'under KVM the guest had no lock prefixes, and its flushes were ignored'
from boots b join samples s on s.boot = b.id join settings t on t.id = s.setting_id
where t.mode = 'kvm' and b.command_line !~ 'noreplace-smp'
on conflict do nothing;

create temporary table lost_runs on commit drop as
select distinct comparison_id from judged_samples where withdrawn like 'under KVM%';
update analyses set method = 'none' where comparison_id in (table lost_runs);

-- Also, nothing checked that the kernel knew its boot options, and a hidden CPU flag could refuse mmio_stale_data.
create temporary table reopened on commit drop as
select comparison_id, plan_id from jobs j join comparisons c on c.id = comparison_id
where outcome = 'does not apply' and reason like 'mmio_stale_data%lacks the microcode%'
   or outcome = 'measured' and c.id in (table lost_runs except select comparison_id from controls)
   or outcome = 'measured' and c.pre_options <> c.post_options
      and exists (select from boots b where b.comparison_id = c.id and evidence = '{}');

delete from jobs where kind in ('relayout', 'confirm', 'analyze') and (comparison_id, plan_id) in (table reopened);
update jobs
set state = 'queued', attempts = 0, outcome = null, reason = null, log = null, queued_at = now(), finished_at = null
where kind = 'measure' and (comparison_id, plan_id) in (table reopened);
drop table reopened;
