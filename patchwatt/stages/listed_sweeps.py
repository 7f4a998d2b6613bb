"""A sweep's result, kept until what it rests on changes: its means take seconds to compute from the samples."""

from dataclasses import asdict
from typing import Any

from patchwatt import __version__
from patchwatt.database import listing, sweeps
from patchwatt.database.connection import Row
from patchwatt.hashing import hash_of
from patchwatt.stages.context import Context


def result_of(context: Context, sweep: Row) -> dict[str, Any]:
    """Takes a row of `sweeps.every`, and gives the JSON of its result."""
    db = context.db
    cells = sweeps.cells(db, sweep["id"])
    verdicts = listing.verdicts_digest(db, [cell["comparison_id"] for cell in cells])
    fingerprint = hash_of(__version__, context.settings.margin_pct, repr(sweep), repr(cells), verdicts)
    if (result := listing.sweep(db, sweep["id"], fingerprint)) is None:
        from patchwatt.stages import sweep_results  # a task that finds nothing to do should not pay for pandas

        result = asdict(sweep_results.result_of(context, sweep["id"]))
        listing.save_sweep(db, sweep["id"], fingerprint, result)
    return result


def catch_up(context: Context) -> None:
    for sweep in sweeps.every(context.db):
        result_of(context, sweep)
