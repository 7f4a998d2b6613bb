"""Measures time and energy in pairs of boots, one comparison at a time."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from patchwatt.kinds import Kind

with DAG("benchmark", description=__doc__, schedule=woken_by(Kind.MEASURE), **DAG_DEFAULTS):
    run_jobs("measure", [Kind.MEASURE], queue="measure", wakes=[Kind.ANALYZE])
