-- What was counted and measured.

create domain positive as double precision check (value > 0 and value < 'infinity');

create table hits (
    comparison_id hash not null references comparisons,
    plan_id hash not null references plans,
    benchmark text not null,
    line_hits bigint check (line_hits >= 0),
    code_hits bigint check (code_hits >= 0),
    selected boolean not null,
    reason text not null,
    lines jsonb not null,
    instructions jsonb,                        -- what the change adds to a unit of work, emulated
    primary key (comparison_id, plan_id, benchmark)
);

-- Samples of different settings are never pooled.
create table settings (
    id hash primary key,
    label text not null unique,
    machine text not null,
    mode text not null check (mode in ('native', 'kvm', 'emulated')),
    why_emulated text,
    host_cpu text,
    host_kernel text not null,
    microcode text,
    qemu_version text,
    guest_cpu text,
    guest_memory_mb integer check (guest_memory_mb > 0),
    guest_image hash,
    benchmark_version text not null,
    toolchain text,
    energy_source text
);

create table samples (
    id uuid primary key,                       -- made by the worker, so that a sample sent twice is stored once
    comparison_id hash not null references comparisons,
    setting_id hash not null references settings,
    benchmark text not null,
    side text not null check (side in ('pre', 'post')),
    kernel_id hash not null references kernels,
    block integer not null check (block >= 1), -- the pair of boots
    boot uuid not null,
    seconds positive not null,
    joules positive,
    energy_missing text,
    work bigint check (work >= 0),
    invalid text,                              -- why it stays out of the statistics
    taken_at timestamptz not null default now(),
    constraint energy_or_reason check (num_nonnulls(joules, energy_missing) = 1),
    constraint valid_runs_did_work check (invalid is not null or coalesce(work, 0) > 0)
);
create index on samples (comparison_id, setting_id);

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise exception '% is append-only', tg_table_name;
end $$;

create trigger append_only before update or delete or truncate on samples
    for each statement execute function refuse_change();

-- Can always be recomputed from the samples.
create table verdicts (
    comparison_id hash not null references comparisons,
    setting text not null references settings (label),
    benchmark text not null,
    metric text not null check (metric in ('runtime', 'energy')),
    overhead_pct double precision,
    ci_low double precision,
    ci_high double precision,
    sem_pct double precision check (sem_pct >= 0),
    n_pre integer not null check (n_pre >= 0),
    n_post integer not null check (n_post >= 0),
    n_pairs integer check (n_pairs >= 0),
    p_mannwhitney double precision check (p_mannwhitney between 0 and 1),
    verdict text not null check (verdict in ('higher', 'lower', 'negligible', 'inconclusive')),
    method text,
    note text,
    primary key (comparison_id, setting, benchmark, metric),
    constraint ordered_interval check (ci_low <= ci_high),
    constraint decided_by_an_interval check (verdict = 'inconclusive' or num_nulls(ci_low, ci_high) = 0)
);
