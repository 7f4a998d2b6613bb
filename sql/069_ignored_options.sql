-- The first release did not check boot options, and its boots have no evidence. Their runs count until a new boot shows
-- that the kernel ignores an option. From then on they would only say that the option costs nothing.
create function withdraw_unchecked_boots() returns trigger language plpgsql security definer as $$
begin
    insert into withdrawn_boots
    select id, 'the kernel ignored a boot option' from boots where comparison_id = new.comparison_id and evidence = '{}'
    on conflict do nothing;
    if found then
        update analyses set method = 'none' where comparison_id = new.comparison_id;
    end if;
    return null;
end $$;

-- It has its owner's rights, so a caller's temporary table must not stand in for one of ours.
do $$ begin
    execute format('alter function withdraw_unchecked_boots set search_path = %I, pg_temp', current_schema());
end $$;

create trigger withdraw_unchecked_boots after update of outcome on jobs
    for each row when (new.kind = 'measure' and new.outcome = 'does not apply')
    execute function withdraw_unchecked_boots();
