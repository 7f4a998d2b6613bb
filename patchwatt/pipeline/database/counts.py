"""Perf counters, read back."""

from collections.abc import Sequence

import pandas as pd

from patchwatt.pipeline.database.connection import Database

_COLUMNS = (
    *("comparison_id", "comparison", "benchmark", "setting", "host_cpu"),
    *("side", "boot", "pass", "event", "value", "work"),
)


def of(db: Database, comparison_ids: Sequence[str] | None = None) -> pd.DataFrame:
    """A row for each event of each run, of some comparisons or of all."""
    rows = db.execute(
        f"""select {", ".join(_COLUMNS)} from valid_counts
            where work > 0 and withdrawn is null and (%(ids)s::text[] is null or comparison_id = any(%(ids)s))
            order by comparison collate "C", benchmark collate "C", setting, event collate "C", block, pass""",
        {"ids": comparison_ids if comparison_ids is None else list(comparison_ids)},
    )
    return pd.DataFrame(rows.fetchall(), columns=list(_COLUMNS))


def of_result(db: Database, comparison_id: str, benchmark: str, setting: str) -> pd.DataFrame:
    rows = db.execute(
        f"""select {", ".join(_COLUMNS)} from valid_counts
            where work > 0 and withdrawn is null and (comparison_id, benchmark, setting) = (%s, %s, %s)
            order by event collate "C", block, pass""",
        [comparison_id, benchmark, setting],
    )
    return pd.DataFrame(rows.fetchall(), columns=list(_COLUMNS))


def why_absent(db: Database, comparison_id: str) -> dict[str, str]:
    """By event, for those that some run did not count."""
    query = "select event, min(absent) as why from counts where comparison_id = %s and value is null group by event"
    return {row["event"]: row["why"] for row in db.execute(query, [comparison_id])}
