-- Measuring machines, and what each boot on them leaves behind.

create table machines (
    name text primary key,
    mode text not null check (mode in ('native', 'kvm', 'emulated')),
    energy_source text,
    findings jsonb not null,                   -- as `patchwatt doctor` gives them
    control_kernel hash not null references kernels,
    control_options text not null,
    paused_reason text,
    resumed_at timestamptz not null default now(),   -- drift is judged by the controls since
    seen_at timestamptz not null default now()
);

-- Work is fixed once for each machine, so that all its comparisons share a setting.
create table calibrations (
    id hash primary key,
    machine text not null,
    benchmark text not null,
    target_seconds positive not null,
    work bigint not null check (work > 0)
);

-- A kernel against itself, measured from time to time.
create table controls (
    comparison_id hash primary key references comparisons,
    machine text not null references machines,
    created_at timestamptz not null default now()
);

-- The two sides once more, with their code placed differently.
create table layouts (
    comparison_id hash not null references comparisons,
    layout text not null,
    pre_kernel hash references kernels,
    post_kernel hash references kernels,
    primary key (comparison_id, layout)
);

alter table jobs
    drop constraint jobs_kind_check,
    add check (kind in ('ingest', 'screen', 'build', 'count', 'measure', 'relayout', 'confirm', 'analyze')),
    add machine text,                          -- the one that began to measure, and so must go on
    add not_before timestamptz;                -- set by a machine that had to leave the job to another

alter table settings
    add tools text,                            -- the benchmark's packages and their versions
    add layout text,
    add untuned text[] not null default '{}';

create table boots (
    id uuid primary key,
    comparison_id hash not null references comparisons,
    side text not null check (side in ('pre', 'post')),
    kernel_id hash not null references kernels,
    machine text not null,
    release text not null,
    command_line text not null,
    clock_source text not null,
    guest_core integer,
    sampler_core integer,
    idle_watts positive,
    caveats text[] not null,
    evidence jsonb not null,                   -- what the guest said about its mitigations
    patchwatt_version text not null,
    booted_at timestamptz not null
);
create index on boots (comparison_id);

alter table samples
    alter seconds drop not null,               -- a benchmark that was skipped never started
    add constraint valid_runs_took_time check (invalid is not null or seconds is not null),
    add core_joules positive,                  -- lies inside the package
    add dram_joules positive,
    add wall_joules positive,
    add power_trace real[],                    -- package watts, one value a millisecond
    add disturbances text[] not null default '{}',
    add design text not null default 'fixed' check (design ~ '^(fixed|sequential [0-9]+-[0-9]+)$');

-- Perf counters, taken in runs of their own.
create table counts (
    id uuid primary key,
    comparison_id hash not null references comparisons,
    setting_id hash not null references settings,
    benchmark text not null,
    side text not null check (side in ('pre', 'post')),
    block integer not null check (block >= 1),
    boot uuid not null,
    pass integer not null check (pass >= 1),
    event text not null,
    value double precision check (value >= 0 and value < 'infinity'),
    absent text,
    work bigint check (work >= 0),
    seconds positive,
    constraint value_or_reason check (num_nonnulls(value, absent) = 1)
);
create index on counts (comparison_id, setting_id);

create trigger append_only before update or delete or truncate on boots
    for each statement execute function refuse_change();
create trigger append_only before update or delete or truncate on counts
    for each statement execute function refuse_change();

create or replace view valid_samples as
select c.name as comparison, s.benchmark, s.side, s.seconds::float8, s.joules::float8, s.boot::text, s.block,
       t.label as setting, s.work, s.comparison_id, s.taken_at,
       t.layout, s.design, c.pre_kernel = c.post_kernel and c.pre_options = c.post_options as control,
       s.core_joules::float8, s.dram_joules::float8, s.wall_joules::float8, t.machine, t.mode
from samples s
join comparisons c on c.id = s.comparison_id
join settings t on t.id = s.setting_id
where s.invalid is null;

create view valid_counts as
select c.name as comparison, n.benchmark, n.side, n.block, n.boot::text, n.pass, n.event, n.value, n.work,
       n.seconds::float8, t.label as setting, t.machine, t.mode, t.host_cpu, n.comparison_id
from counts n
join comparisons c on c.id = n.comparison_id
join settings t on t.id = n.setting_id
where n.value is not null;
comment on view valid_counts is 'Perf counters: one row for each event of each run.';
