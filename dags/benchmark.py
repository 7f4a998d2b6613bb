"""Measures time and energy in pairs of boots, one comparison at a time."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from patchwatt.pipeline.kinds import Kind

with DAG("benchmark", description=__doc__, schedule=woken_by(Kind.MEASURE, Kind.CONFIRM), **DAG_DEFAULTS):
    run_jobs("measure", [Kind.MEASURE, Kind.CONFIRM], queue="measure")
