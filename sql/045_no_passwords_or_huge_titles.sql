-- A repository's address is stored without its login. Over SSH the user's name is part of the address.
create function pg_temp.without_login(address text) returns text language sql immutable as $$
    select case when address ~ '^ssh://' then regexp_replace(address, '^(ssh://[^/:]*):[^/]*@', '\1@')
                else regexp_replace(address, '^([a-z]+://)([^/:@\[]*:(?!\d*/)[^/@]*/[^@]*|[^/]*)@', '\1') end
$$;

update comparisons set repository = pg_temp.without_login(repository) where repository like '%://%@%';
update targets set repository = pg_temp.without_login(repository) where repository like '%://%@%';
delete from bases where repository <> pg_temp.without_login(repository);  -- They are chosen again.
drop function pg_temp.without_login;

-- Every list and page repeats a title, so what is read from now on is cut to these lengths too.
create function pg_temp.shortened(record jsonb) returns jsonb language sql immutable as $$
    select record || jsonb_build_object(
        'title', left(coalesce(record ->> 'title', ''), 500),
        'description', left(coalesce(record ->> 'description', ''), 100000))
$$;

update feed_records set record = pg_temp.shortened(record)
where length(record ->> 'title') > 500 or length(record ->> 'description') > 100000;
update cves set title = left(title, 500), record = pg_temp.shortened(record)
where length(title) > 500 or length(record ->> 'description') > 100000;
update comparisons set subject = left(subject, 500) where length(subject) > 500;
update listed_cves set title = left(title, 500) where length(title) > 500;
drop function pg_temp.shortened;
