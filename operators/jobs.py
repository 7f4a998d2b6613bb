"""The two tasks of a stage: one cuts the backlog into batches, and a mapped one runs them."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import task

from operators.context import task_context
from operators.defaults import ASSETS, on
from patchwatt.kinds import Kind
from patchwatt.stages.batches import Batch, next_batches
from patchwatt.stages.worker import run_batch


def run_jobs(task_id: str, kinds: Sequence[Kind], *, queue: str, wakes: Sequence[Kind]) -> Any:
    """Add both tasks to the current DAG and return the first."""

    @task.short_circuit(task_id="find_work", trigger_rule="all_done", **on("control"))
    def find_work() -> list[Batch]:
        with task_context() as context:
            return next_batches(context.db, kinds)

    # The DAG also wakes itself, until a run finds nothing to do.
    outlets = [ASSETS[kind] for kind in dict.fromkeys([kinds[0], *wakes])]
    # One control slot stays free, or a backfill would hold up the planning and analysis of everything else.
    slots = 1 if queue == "control" else None

    @task(
        task_id=task_id,
        max_active_tis_per_dag=slots,
        map_index_template="{{ task.op_kwargs.batch.name }}",
        outlets=outlets,
        **on(queue),
    )
    def work(batch: Batch) -> None:
        with task_context() as context:
            run_batch(context, kinds, batch["priority"], batch["job_ids"])

    batches = find_work()
    work.expand(batch=batches)
    return batches
