-- Verdicts corrected for the number of tests. docs/analysis.md says what each column means.

-- `patchwatt analyze` computes them again from the samples.
delete from verdicts;

alter table verdicts drop constraint verdicts_pkey;
alter table verdicts
    add id bigint generated always as identity primary key,
    alter setting drop not null,               -- the sides share none
    alter method set not null,
    add p_value double precision check (p_value between 0 and 1),
    add mean_overhead_pct double precision,
    add mean_sem_pct double precision check (mean_sem_pct >= 0),
    add mannwhitney_significant boolean,
    add power_pct double precision,
    add power_ci_low double precision,
    add power_ci_high double precision,
    add power_p_value double precision check (power_p_value between 0 and 1),
    add margin_pct positive not null,
    add confirmation text check (confirmation in ('confirmed', 'layout effect', 'undecided')),
    add other_layouts text,
    add machine text,
    add design text not null,
    add control boolean not null,
    add family text not null,
    -- From here on, and `verdict`: set by one update after any comparison is analyzed, in the same transaction.
    alter verdict set default 'inconclusive',
    add family_size integer check (family_size >= 0),
    add q_value double precision check (q_value between 0 and 1),
    add uncorrected_verdict text,
    add power_q_value double precision check (power_q_value between 0 and 1),
    add power_verdict text,
    add noise_floor_pct double precision check (noise_floor_pct >= 0),
    add noise_floor_from text,
    add unique (comparison_id, setting, benchmark, metric);

-- What a comparison's verdicts were computed from. Samples are append-only, so their number tells what is new.
create table analyses (
    comparison_id hash primary key references comparisons,
    samples bigint not null check (samples >= 0),
    method text not null,
    margin_pct positive not null
);

create view families as
select id as comparison_id,
       case
           when exists (select from fixes where comparison_id = c.id) then 'all CVE fixes'
           when pre_kernel = post_kernel and pre_options <> post_options
               then 'all boot options of kernel ' || left(pre_kernel, 8)
           else 'the benchmarks of ' || name
       end as family
from comparisons c;
comment on view families is 'The comparisons whose tests are corrected together, on each machine.';
