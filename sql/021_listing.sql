-- Copies of what takes a page too long to derive. They can always be made again.

-- The rows of cve_list, with every version that has the fix.
create table listed_cves as select *, '{}'::text[] as versions from cve_list with no data;
alter table listed_cves add primary key (cve);

-- Apart, so that the list stays narrow, and uncompressed, because searching would otherwise take several times as long.
create table listed_texts (
    cve text primary key,
    lowered text not null
) with (toast_tuple_target = 8160);

-- The ids of CVEs, fixes, comparisons and requests that have changed since. With no key, no writer waits for another.
create table unlisted_changes (id text not null);
insert into unlisted_changes select id from cves;

create function note_change() returns trigger language plpgsql as $$
declare
    changed record := coalesce(new, old);
begin
    if tg_table_name = 'jobs' then
        insert into unlisted_changes values (coalesce(changed.fix_id, changed.comparison_id));
    elsif tg_table_name in ('cves', 'requests') then
        insert into unlisted_changes values (changed.id);
    else
        insert into unlisted_changes values (changed.cve_id);
    end if;
    return null;
end $$;

create trigger note_change after insert or update or delete on cves for each row execute function note_change();
create trigger note_change after update on fixes for each row execute function note_change();
create trigger note_change after update on requests for each row execute function note_change();
create trigger note_change after insert or update or delete on requested_fixes
    for each row execute function note_change();
create trigger note_change after insert or delete or update of outcome, reason, finished_at on jobs
    for each row execute function note_change();

create table listed_sweeps (
    sweep_id integer primary key references sweeps on delete cascade,
    fingerprint hash not null,                 -- of all that the result was computed from
    result json not null
);
