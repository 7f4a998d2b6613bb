-- A fix that was announced on its estimate is announced again when a measurement confirms its cost.
alter table notifications add is_estimate boolean not null default false,
    drop constraint notifications_pkey, add primary key (comparison_id, channel, is_estimate);

-- The lists show each comparison's first estimate.
create index on estimates (
    comparison_id, plan_id, array_position('{higher,lower,inconclusive,negligible}', verdict), abs(overhead_pct) desc, benchmark
) where overhead_pct is not null;
