"""What a user does in Airflow's UI."""

from patchwatt.deploy.stack import api


def trigger(settings, dag_id, conf):
    """Start a run and return its id."""
    return api.call(settings, "POST", f"dags/{dag_id}/dagRuns", json={"logical_date": None, "conf": conf})["dag_run_id"]
