"""Wakes every stage now and then, to pick up what a dead worker or a lost event has left in the ledger."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from operators.defaults import ASSETS, DAG_DEFAULTS, on

with DAG("wake_up", description=__doc__, schedule="*/15 * * * *", **DAG_DEFAULTS):
    EmptyOperator(task_id="wake", outlets=list(ASSETS.values()), **on("control"))
