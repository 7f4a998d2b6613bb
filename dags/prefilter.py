"""Screens fixes against their parent, profiles the kernels of the rest, and counts what each benchmark executes."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from patchwatt.pipeline.kinds import Kind

with DAG("prefilter", description=__doc__, schedule=woken_by(Kind.SCREEN, Kind.PROFILE, Kind.COUNT), **DAG_DEFAULTS):
    run_jobs("prefilter", [Kind.SCREEN, Kind.PROFILE, Kind.COUNT], queue="prefilter")
