"""Rows in Airflow's real tables."""


def add_run(airflow, name, days_ago, state="success", kind="asset_triggered"):
    airflow.execute(
        """with run as (
               insert into dag_run (dag_id, run_id, run_type, state, start_date, run_after, log_template_id)
               select 'build', %s, %s, %s, now() - %s * interval '1 day', now(), max(id) from log_template returning *
           )
           insert into task_instance (id, dag_id, run_id, task_id, state, start_date, pool, pool_slots, try_number)
           select gen_random_uuid(), dag_id, run_id, 'build', state, start_date, 'build', 1, 1 from run""",
        [name, kind, state, days_ago],
    )
