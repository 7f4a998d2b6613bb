"""The analyze job: from a comparison's samples to its verdicts."""

from typing import Any

import pandas as pd

from patchwatt.analysis.verdicts import verdicts
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.stages.result import Result
from patchwatt.store import outcomes, results, samples
from patchwatt.store.jobs import Job


def run(context: Context, job: Job) -> Result:
    rows = verdicts_of(stored_samples(context, [job.comparison_id]), context.settings.margin_pct)
    found: dict[str, list[str]] = {}
    for row in rows:
        found.setdefault(f"{row['metric'].capitalize()} is {row['verdict']}", []).append(row["benchmark"])
    reason = " ".join(f"{finding} on {', '.join(dict.fromkeys(names))}." for finding, names in found.items())
    return Result(Outcome.MEASURED, reason, save=lambda: results.replace_verdicts(context.db, job.comparison_id, rows))


def stored_samples(context: Context, comparison_ids: list[str] | None) -> pd.DataFrame:
    frame = pd.DataFrame(samples.valid(context.db, comparison_ids), columns=list(samples.FILE_COLUMNS))
    return frame.astype({"seconds": "float64", "joules": "float64", "block": "Int64", "work": "Int64"})


def stored_verdicts(context: Context) -> list[dict[str, Any]]:
    """Computed afresh from all samples."""
    rows = verdicts_of(stored_samples(context, None), context.settings.margin_pct)
    obsolete = outcomes.obsolete_comparisons(context.db)
    for row in rows:
        if row["comparison"] in obsolete:
            row["note"] = f"Its CVE has since been rejected or given another fix. {row['note'] or ''}".strip()
    return rows


def verdicts_of(frame: pd.DataFrame, margin_pct: float) -> list[dict[str, Any]]:
    return rows_of(verdicts(frame, margin_pct)) if len(frame) else []


def rows_of(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain values, with None for what is absent."""
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{str(column): value for column, value in record.items()} for record in records]
