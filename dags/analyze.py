"""Turns samples into verdicts, and announces the fixes that cost too much."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from operators.publish import publish
from patchwatt.pipeline.kinds import Kind

with DAG("analyze", description=__doc__, schedule=woken_by(Kind.ANALYZE), **DAG_DEFAULTS):
    run_jobs("analyze", [Kind.ANALYZE], queue="control")
    # Beside the jobs, not after them: a run that analyzes wakes another, and one without work must publish too.
    publish()
