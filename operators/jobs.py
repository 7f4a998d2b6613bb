"""The two tasks of a stage: one cuts the backlog into batches, and a mapped one runs them."""

from collections.abc import Sequence
from typing import Any

from airflow.sdk import get_current_context, task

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

    @task(task_id=task_id, map_index_template="{{ batch_name }}", outlets=outlets, **on(queue))
    def work(batch: Batch) -> None:
        get_current_context()["batch_name"] = batch["name"]  # type: ignore[typeddict-unknown-key]
        with task_context() as context:
            run_batch(context, Kind(batch["kind"]), batch["priority"], batch["job_ids"])

    batches = find_work()
    work.expand(batch=batches)
    return batches
