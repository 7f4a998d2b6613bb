-- What workers and commands need to know of the control plane. There is one row, once it has been set up.

create table control_plane (
    only_row boolean primary key default true check (only_row),
    id uuid not null default gen_random_uuid(),  -- names an object in the store, by which a worker knows that it shares it
    version text not null,
    workers jsonb not null default '{}',         -- how many are connected to each queue
    seen_at timestamptz                          -- the keeper's last round; null after it was stopped
);
