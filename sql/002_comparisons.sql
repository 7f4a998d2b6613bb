-- What is compared, and who asked for it.

create domain commit_id as text check (value ~ '^[0-9a-f]{40}([0-9a-f]{24})?$');

create table outcomes (
    name text primary key,
    position integer not null unique           -- in the funnel
);
insert into outcomes values
    ('no fix commit', 10), ('not affected', 20), ('not yet backported', 30), ('commit not found', 40),
    ('no parent commit', 50), ('conflict', 60), ('needs a sweep', 70), ('not in this build', 80),
    ('did not compile', 90), ('same machine code', 100), ('did not boot', 110), ('crashed in a benchmark', 120),
    ('benchmarks failed', 130), ('not exercised', 140), ('exercised', 150), ('measured', 160),
    ('infrastructure failed', 170), ('pending', 180);

create table configs (
    id hash primary key,
    name text not null,
    config jsonb not null
);

-- How far a comparison is taken, and with which benchmarks.
create table plans (
    id hash primary key,
    plan jsonb not null
);

-- A built kernel or a user's ready image. Its files are artifacts, named by hash.
create table kernels (
    id hash primary key,
    toolchain text,
    kernel jsonb not null,
    artifacts text[] not null,                 -- empty once the disk budget has removed them
    used_at timestamptz not null default now()
);

create table comparisons (
    id hash primary key,
    name text not null unique check (name <> ''),
    subject text,
    repository text,
    config_id hash references configs,
    pre_commit commit_id,
    post_commit commit_id,
    files text[] not null,
    place bigint[] not null,                   -- release and date of the first side, by which builds are ordered
    pre_options text not null,
    post_options text not null,
    pre_kernel hash references kernels,
    post_kernel hash references kernels,
    created_at timestamptz not null default now(),
    constraint from_source_or_ready_images check (
        num_nonnulls(repository, config_id, pre_commit, post_commit) = 4
        or num_nonnulls(repository, config_id, pre_commit, post_commit) = 0 and num_nulls(pre_kernel, post_kernel) = 0
    )
);

-- Where and how the fixes of CVEs are compared.
create table targets (
    id hash primary key,
    repository text not null,
    branch text not null,
    config_id hash not null references configs,
    plan_id hash not null references plans
);

-- A CVE's fix on a target. When a feed changes the fix there is a new row, and the old one keeps its result.
create table fixes (
    id hash primary key,
    cve_id cve_id not null references cves,
    target_id hash not null references targets,
    commits text[] not null,
    outcome text references outcomes,          -- set when there is nothing to compare
    reason text,
    comparison_id hash references comparisons,
    created_at timestamptz not null default now(),
    constraint commits_or_outcome check (outcome is not null and reason is not null or cardinality(commits) > 0)
);
create index on fixes (cve_id);
create index on fixes (comparison_id);

create table requests (
    id integer generated always as identity primary key,
    kind text not null check (kind in ('run', 'follow', 'backfill')),
    scope text not null,                       -- the CVEs, the starting release or the range
    target_id hash not null references targets,
    priority integer not null,
    state text not null default 'active' check (state in ('active', 'paused', 'cancelled')),
    requested_at timestamptz not null default now()
);
create unique index on requests (kind, md5(scope), target_id);

create table requested_fixes (
    request_id integer not null references requests,
    cve_id cve_id not null references cves,
    fix_id hash not null references fixes,
    primary key (request_id, cve_id)
);
create index on requested_fixes (cve_id);
create index on requested_fixes (fix_id);
