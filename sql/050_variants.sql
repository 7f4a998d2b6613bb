-- A comparison is two variants. A variant is a kernel and boot options, and its kernel comes from source or is ready.

create function variant_id(options text, image text, repository text, commit text, config_id text, toolchain text)
returns text language sql immutable as $$
    select encode(sha256(convert_to(to_json(array[$1, $2, $3, $4, $5, $6])::text, 'UTF8')), 'hex')
$$;

create table variants (
    -- Derived here, so that no role can store one variant under another's id.
    id hash generated always as (variant_id(options, image, repository, commit, config_id, toolchain)) stored primary key,
    options text not null,
    image hash references kernels,
    repository text,
    commit commit_id,
    config_id hash references configs,
    toolchain text,                            -- its folder or prefix; null leaves the choice to the builder
    constraint from_source_or_ready check (
        case when image is null then num_nulls(repository, commit, config_id) = 0
             else num_nonnulls(repository, commit, config_id, toolchain) = 0 end
    )
);

create function add_variant(
    options text, image text default null,
    repository text default null, commit text default null, config_id text default null, toolchain text default null
) returns text language sql as $$
    insert into variants values (default, $1, $2, $3, $4, $5, $6) on conflict do nothing;
    select variant_id($1, $2, $3, $4, $5, $6)
$$;

-- pre_kernel and post_kernel stay: what is built for a side depends on the other, whose toolchain it may share.
alter table comparisons add pre_variant hash, add post_variant hash;
update comparisons set
    pre_variant = add_variant(pre_options, case when repository is null then pre_kernel end, repository, pre_commit, config_id),
    post_variant = add_variant(post_options, case when repository is null then post_kernel end, repository, post_commit, config_id);

create view comparison_options as
select c.id as comparison_id, pre.options as pre_options, post.options as post_options
from comparisons c
left join variants pre on pre.id = c.pre_variant
left join variants post on post.id = c.post_variant;
comment on view comparison_options is 'The boot options of both sides of each comparison.';

create or replace view valid_samples as
select c.name as comparison, s.benchmark, s.side, s.seconds::float8, s.joules::float8, s.boot::text, s.block,
       t.label as setting, s.work, s.comparison_id, s.taken_at,
       t.layout, s.design, c.pre_kernel = c.post_kernel and o.pre_options = o.post_options as control,
       s.core_joules::float8, s.dram_joules::float8, s.wall_joules::float8, t.machine, t.mode,
       s.withdrawn, s.energy_withdrawn
from judged_samples s
join comparisons c on c.id = s.comparison_id
join comparison_options o using (comparison_id)
join settings t on t.id = s.setting_id
where s.invalid is null;

create or replace view families as
select id as comparison_id,
       case
           when exists (select from fixes where comparison_id = c.id) then 'all CVE fixes'
           when pre_kernel = post_kernel and o.pre_options <> o.post_options
               then 'all boot options of kernel ' || left(pre_kernel, 8)
           else 'the benchmarks of ' || name
       end as family
from comparisons c
join comparison_options o on o.comparison_id = c.id;

-- The measuring role makes only its machine's controls, of a kernel that is there.
alter table variants enable row level security;
create policy everyone on variants using (true) with check (not is_measuring_role() or image is not null);
alter policy everyone on comparisons with check (
    not is_measuring_role()
    or (pre_variant, pre_kernel) = (post_variant, post_kernel) and name like 'control on %'
       and exists (select from variants v where (v.id, v.image) = (pre_variant, pre_kernel))
);

alter table comparisons
    drop repository, drop config_id, drop pre_commit, drop post_commit, drop pre_options, drop post_options,
    alter pre_variant set not null, add foreign key (pre_variant) references variants,
    alter post_variant set not null, add foreign key (post_variant) references variants,
    alter files set default '{}', alter place set default '{}';
