-- The instruction cost is the whole kernel's. The changed functions' own count leaves out what they call.

alter table hits rename added_pct to changed_pct;
alter table hits add added_pct float8 generated always as (
    case when instructions #>> '{whole,verdict}' <> 'inconclusive' then
        100 * (instructions #> '{whole,difference}')::float8 / nullif((instructions #> '{whole,pre}')::float8, 0)
    end
) stored;
drop index hits_comparison_id_plan_id_added_pct_idx;
create index on hits (comparison_id, plan_id, added_pct desc nulls last, changed_pct desc nulls last)
    where instructions -> 'whole' <> 'null';

create or replace view instruction_costs as
select comparison_id, plan_id, benchmark, instructions ->> 'unit' as unit,
       (instructions #> '{whole,difference}')::float8 as added,
       (instructions #> '{whole,difference}')::float8 - (instructions #> '{whole,spread}')::float8 as added_low,
       (instructions #> '{whole,difference}')::float8 + (instructions #> '{whole,spread}')::float8 as added_high,
       added_pct,
       (instructions #> '{whole,pre}')::float8 as kernel_total,
       (instructions #> '{changed,mean}')::float8 as changed,
       changed_pct
from hits
where instructions -> 'whole' <> 'null';
comment on view instruction_costs is 'Emulated kernel instructions per unit of work, by comparison, plan and benchmark.';
