"""Builds the kernels before and after each fix."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from patchwatt.pipeline.kinds import Kind

with DAG("build", description=__doc__, schedule=woken_by(Kind.BUILD, Kind.RELAYOUT), **DAG_DEFAULTS):
    run_jobs("build", [Kind.BUILD, Kind.RELAYOUT], queue="build")
