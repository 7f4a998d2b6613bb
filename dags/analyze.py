"""Turns samples into verdicts."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from patchwatt.kinds import Kind

with DAG("analyze", description=__doc__, schedule=woken_by(Kind.ANALYZE), **DAG_DEFAULTS):
    run_jobs("analyze", [Kind.ANALYZE], queue="control", wakes=[])
