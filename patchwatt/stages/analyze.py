"""The analyze job: from a comparison's samples to its verdicts. Other comparisons add only their stored findings."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.csv

from patchwatt.analysis.findings import METHOD, findings
from patchwatt.analysis.verdicts import CONCLUSIONS_NEED, conclusions
from patchwatt.database import outcomes, verdicts
from patchwatt.database.connection import Database, Row
from patchwatt.database.jobs import Job
from patchwatt.outcomes import Outcome
from patchwatt.stages.context import Context
from patchwatt.stages.result import Result

_SAMPLES_AT_ONCE = 200_000
_ROWS_AT_ONCE = 10_000


def run(context: Context, job: Job) -> Result:
    db = context.db
    samples = stored_samples(db, [job.comparison_id])

    def save() -> None:
        verdicts.lock(db)
        _store_findings(db, samples, context.settings.margin_pct)
        _conclude(db)

    # The reason is kept for good, so it names no verdict: those change as their family grows.
    return Result(Outcome.MEASURED, f"Timed on {', '.join(sorted(set(samples['benchmark'])))}.", save=save)


def current_verdicts(context: Context, margin_pct: float) -> list[Row]:
    """Brings the stored verdicts up to date. Those for another margin than the settings' are not kept."""
    db = context.db
    with db.transaction(force_rollback=margin_pct != context.settings.margin_pct):
        verdicts.lock(db)
        sizes = pd.Series(verdicts.outdated(db, METHOD, margin_pct), dtype=int)
        for _, batch in sizes.groupby(sizes.cumsum() // _SAMPLES_AT_ONCE):
            _store_findings(db, stored_samples(db, batch.index.tolist()), margin_pct)
        _conclude(db)
        rows = verdicts.of(db)
    obsolete = outcomes.obsolete_comparisons(db)
    for row in rows:
        if row["comparison"] in obsolete:
            row["note"] = f"Its CVE has since been rejected or given another fix. {row['note'] or ''}".strip()
    return rows


def stored_samples(db: Database, comparison_ids: Sequence[str] | None = None) -> pd.DataFrame:
    """The columns that `export` writes, and `comparison_id`."""
    kinds = {column: pyarrow.string() for column in (*verdicts.EXPORT_COLUMNS, "comparison_id")}
    kinds |= {column: pyarrow.float64() for column in kinds if column.endswith(("seconds", "joules"))}
    kinds |= {"block": pyarrow.int64(), "work": pyarrow.int64(), "control": pyarrow.bool_()}
    as_postgres_writes = pyarrow.csv.ConvertOptions(
        column_types=kinds,
        true_values=["t"],
        false_values=["f"],
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    with tempfile.TemporaryFile() as file:
        verdicts.copy_samples(db, comparison_ids, file)
        file.seek(0)
        table = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            as_postgres_writes,
        )
    nullable = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=nullable.get)
    return frame


def rows_of(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Plain values, with None for what is absent."""
    names = frame.columns.tolist()
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        for values in part.astype(object).where(part.notna(), None).to_numpy().tolist():
            yield dict(zip(names, values, strict=True))


def _store_findings(db: Database, samples: pd.DataFrame, margin_pct: float) -> None:
    found = findings(samples.assign(comparison=samples["comparison_id"]), margin_pct)
    rows = rows_of(found.rename(columns={"comparison": "comparison_id"}))
    counts = {str(each): count for each, count in samples["comparison_id"].value_counts().items()}
    verdicts.replace_findings(db, counts, rows, METHOD, margin_pct)


def _conclude(db: Database) -> None:
    if rows := verdicts.findings(db, CONCLUSIONS_NEED):
        found = pd.DataFrame(rows)
        verdicts.set_conclusions(db, list(rows_of(conclusions(found).assign(id=found["id"]))))
