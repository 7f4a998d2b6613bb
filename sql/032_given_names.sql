-- How users named things: the files behind a comparison, and names that read as CVE ids.

-- What a user last gave for a config, a patch's commit, a ready image or a gate, for the command that repeats it.
create table given (
    key text primary key,
    words text[] not null,
    fingerprint hash not null                  -- of the files among them, which may be edited later
);

-- A CVE's id is the name of its fix, and of nothing else.
update comparisons c set name = name || ' (' || left(id, 8) || ')'
where name ~* '^\s*CVE[-_ \u2010-\u2015\u2212]?[0-9]{4}[-_ \u2010-\u2015\u2212][0-9]{4,19}\s*$'
  and not exists (select from fixes where comparison_id = c.id and cve_id = c.name);

with misnamed as (
    select distinct on (c.id) c.id, f.cve_id, f.created_at
    from comparisons c
    join fixes f on f.comparison_id = c.id
    where not exists (select from fixes where comparison_id = c.id and cve_id = c.name)
    order by c.id, starts_with(c.name, f.cve_id || ' (') desc, f.created_at
), ranked as (
    select *, row_number() over (partition by cve_id order by created_at desc) = 1
              and not exists (select from comparisons where name = cve_id) as is_free
    from misnamed
)
update comparisons c set name = cve_id || case when is_free then '' else ' (' || left(c.id, 8) || ')' end
from ranked where ranked.id = c.id;
