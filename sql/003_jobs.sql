-- The ledger of work. An ingest job belongs to a fix; every other job to a comparison and a plan.

create table jobs (
    id bigint generated always as identity primary key,
    kind text not null check (kind in ('ingest', 'screen', 'build', 'count', 'measure', 'analyze')),
    fix_id hash unique references fixes,
    comparison_id hash references comparisons,
    plan_id hash references plans,
    state text not null default 'queued' check (state in ('queued', 'running', 'done', 'failed')),
    attempts integer not null default 0 check (attempts >= 0),
    token uuid,
    worker text,
    lease_until timestamptz,
    activity text,
    steps_done integer,
    steps integer,
    outcome text references outcomes,          -- null while a later job decides
    reason text,
    log hash,
    queued_at timestamptz not null default now(),
    started_at timestamptz,
    finished_at timestamptz,
    unique (comparison_id, plan_id, kind),
    constraint has_its_input check (
        case kind when 'ingest' then fix_id is not null and num_nonnulls(comparison_id, plan_id) = 0
                  else fix_id is null and num_nulls(comparison_id, plan_id) = 0 end
    ),
    constraint leased_while_running check (num_nonnulls(token, lease_until) = case state when 'running' then 2 else 0 end),
    constraint outcome_when_done check (outcome is null or state = 'done'),
    constraint ends_with_a_reason check (reason is not null or outcome is null and state <> 'failed')
);

-- The job at which a comparison stands: there is only ever one.
create unique index on jobs (comparison_id, plan_id) where state <> 'done' or outcome is not null;
create index on jobs (kind, id) where state in ('queued', 'running');

-- The kernel whose dependency files and coverage map screen a release's fixes.
create table bases (
    repository text not null,
    release text not null,
    config_id hash not null references configs,
    commit commit_id not null,
    kernel_id hash references kernels,
    primary key (repository, release, config_id)
);

-- Comparisons that tier 2 would have dropped, and that the exact tier checks.
create table audits (
    comparison_id hash not null references comparisons,
    plan_id hash not null references plans,
    primary key (comparison_id, plan_id)
);

-- Artifacts that cost machine time to make, such as coverage, by a hash of their inputs.
create table derived (
    key hash primary key,
    kernel_id hash not null references kernels,
    artifact hash not null
);
create index on derived (kernel_id);
