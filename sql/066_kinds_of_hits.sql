-- Whether a benchmark failed was told from the wording of its reason.

alter table hits add has_failed boolean not null default false;
update hits set has_failed = true where reason like 'failed%';

-- Variants that differ in more than code have instruction counts, but no hits.
alter table hits add is_unfiltered boolean not null default false;
