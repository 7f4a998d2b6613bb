"""Screens fixes against their base release, and counts which benchmarks execute the rest."""

from airflow.sdk import DAG

from operators.defaults import DAG_DEFAULTS, woken_by
from operators.jobs import run_jobs
from patchwatt.kinds import Kind

with DAG("prefilter", description=__doc__, schedule=woken_by(Kind.SCREEN, Kind.COUNT), **DAG_DEFAULTS):
    run_jobs("prefilter", [Kind.SCREEN, Kind.COUNT], queue="prefilter")
