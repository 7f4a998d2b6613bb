alter table settings add guest_options text;   -- the boot options that make a guest like the bare machine

-- Nothing checked that the kernel knew these boot options, and a hidden CPU flag could refuse mmio_stale_data.
create temporary table reopened on commit drop as
select comparison_id, plan_id from jobs j join comparisons c on c.id = comparison_id
where outcome = 'does not apply' and reason like 'mmio_stale_data%lacks the microcode%'
   or outcome = 'measured' and c.pre_options <> c.post_options
      and exists (select from boots b where b.comparison_id = c.id and evidence = '{}');

delete from jobs where kind in ('relayout', 'confirm', 'analyze') and (comparison_id, plan_id) in (table reopened);
update jobs
set state = 'queued', attempts = 0, outcome = null, reason = null, log = null, queued_at = now(), finished_at = null
where kind = 'measure' and (comparison_id, plan_id) in (table reopened);
drop table reopened;
