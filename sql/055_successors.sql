-- The jobs table is the work queue. patchwatt/pipeline/kinds.py alone says which kinds there are, and which follows which.

drop trigger resume_measuring on jobs;
drop function resume_measuring;
alter table jobs drop constraint jobs_kind_check;
comment on table jobs is 'The work queue, with each job''s lease, its tries and how it ended.';
