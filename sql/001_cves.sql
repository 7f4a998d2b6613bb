-- What the feeds say.

create domain hash as text check (value ~ '^[0-9a-f]{64}$');
create domain cve_id as text check (value ~ '^CVE-[0-9]{4}-[0-9]{4,}$');

create table feeds (
    source text primary key,
    fingerprint text,                          -- of the last version that was stored
    records integer check (records >= 0),
    problems text[] not null default '{}',     -- malformed records, by name
    read_at timestamptz,
    error text                                 -- why the latest attempt changed nothing
);

create table feed_records (
    source text not null references feeds,
    cve_id cve_id not null,
    digest hash not null,
    record jsonb not null,
    primary key (cve_id, source)
);

-- One row per CVE: its feed records, merged.
create table cves (
    id cve_id primary key,
    state text not null check (state in ('published', 'rejected')),
    title text,
    fixed_in text,
    files text[] not null,
    record jsonb not null,
    first_seen timestamptz not null default now(),
    changed_at timestamptz not null default now()
);
