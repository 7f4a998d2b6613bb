"""A sweep: one kernel, and a comparison for each mitigation, as one request."""

from collections.abc import Sequence
from dataclasses import replace

from patchwatt.database import comparisons, jobs, requests, sweeps
from patchwatt.database.comparisons import Comparison
from patchwatt.database.connection import Database, Row
from patchwatt.errors import UsageError
from patchwatt.hashing import hash_of
from patchwatt.mitigations.cells import CONTROL, Cell
from patchwatt.outcomes import REFUSALS
from patchwatt.plan import Prefilter
from patchwatt.stages.context import Context
from patchwatt.stages.submit import FAILURES, plan_from, require_drivers, start
from patchwatt.stages.variants import Choice, Sides, of_sides, open_repository
from patchwatt.stages.workloads import share_workloads
from patchwatt.text import storable

CONTROL_NAME = "all off against itself"


def comparisons_of(context: Context, kernel: Choice, cells: Sequence[Cell]) -> dict[str, Comparison]:
    """By cell. They are the ones that `compare` makes of the same options."""
    if not (kernel.ref or kernel.image):
        raise UsageError("Name the kernel: --ref REF for a commit of --tree, or --image FILE for a ready one.")
    require_drivers(context.settings, kernel)
    kernel = replace(kernel, ref=kernel.ref and open_repository(context).resolve(kernel.ref))
    found = {}
    for cell in cells:
        pre, post = replace(kernel, options=cell.pre_options), replace(kernel, options=cell.post_options)
        found[cell.name] = of_sides(context, Sides(pre, post, name=CONTROL_NAME if cell.name == CONTROL else cell.name))
    return found


def submit_sweep(context: Context, kernel: Choice, cells: Sequence[Cell]) -> int:
    """Queue what is missing, and return the sweep's number. The workers take its jobs only once it is steered so."""
    db, plan = context.db, plan_from(context.settings, Prefilter.NONE)
    groups = {benchmark.name: benchmark.group for benchmark in context.benchmarks(plan.benchmarks)}
    by_cell = comparisons_of(context, kernel, cells)
    share_workloads(context, plan)
    labels = {comparison.id: name for name, comparison in by_cell.items()}
    with db.transaction():
        for comparison in by_cell.values():
            start(db, comparison, plan, rename=True)
        sweep_id = requests.for_comparisons(db, "sweep", hash_of(plan.id, list(labels)), plan.id, labels)
        sweeps.save(db, sweep_id, storable(_title(db, kernel, by_cell[CONTROL])), groups)
        standing = sweeps.cells(db, sweep_id)
        # A refusal stands until the control finds that the setting has changed.
        jobs.requeue(db, [row["job_id"] for row in standing if row["outcome"] in set(FAILURES) - set(REFUSALS)])
        jobs.measure_again(db, [row["job_id"] for row in standing])
    return sweep_id


def steer(db: Database, sweep_id: int | None, *, on_the_stack: bool) -> str:
    """Hand a sweep to the workers, or take it from them."""
    sweep = stored(db, sweep_id)
    requests.set_state(db, sweep["id"], "active" if on_the_stack else "paused")
    return f"Sweep {sweep['id']} of {sweep['kernel']} is {'queued' if on_the_stack else 'paused'}."


def stored(db: Database, sweep_id: int | None) -> Row:
    """Without a number, the one that was asked for last."""
    every = sweeps.every(db)
    if not (matching := [row for row in every if sweep_id in (None, row["id"])]):
        present = ", ".join(str(row["id"]) for row in every) or "none"
        raise UsageError(f"There is no sweep{'' if sweep_id is None else f' {sweep_id}'}. Present ones: {present}.")
    return matching[-1]


def _title(db: Database, kernel: Choice, control: Comparison) -> str:
    if kernel.image:
        return kernel.image.name
    assert control.sources
    source = control.sources[0]
    return f"{kernel.ref} ({source.commit[:12]}, config {comparisons.get_config(db, source.config_id).name})"
