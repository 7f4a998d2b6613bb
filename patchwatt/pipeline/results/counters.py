"""The stored counters of one comparison, as tables and as Top-Down."""

from collections.abc import Iterator

import pandas as pd

from patchwatt.analysis.results import About, CounterTable
from patchwatt.base.errors import UsageError
from patchwatt.feeds.record import CVE_PATTERN, cve_id
from patchwatt.pipeline.database import comparisons, counts, outcomes
from patchwatt.pipeline.database.connection import Database


def comparison_called(db: Database, name: str) -> str:
    """The id of a comparison, or of a CVE's."""
    if CVE_PATTERN.fullmatch(name.strip()) and (
        found := (outcomes.of_cve(db, cve_id(name)) or {}).get("comparison_id")
    ):
        return str(found)
    if comparison := comparisons.named(db, name):
        return comparison.id
    raise UsageError(
        f"{name!r} is neither a measured CVE nor the name of a comparison. `patchwatt analyze` lists those."
    )


def by_benchmark(db: Database, comparison_id: str) -> Iterator[tuple[About, pd.DataFrame]]:
    """Settings are never pooled."""
    for values, part in counts.of(db, [comparison_id]).fillna({"host_cpu": ""}).groupby([*About._fields], sort=False):
        yield About(*map(str, values)), part


def counter_tables(db: Database, comparison_id: str) -> list[CounterTable]:
    if not (parts := list(by_benchmark(db, comparison_id))):
        return []
    from patchwatt.analysis.papers.topdown import counter_table  # scipy.stats takes a second to import

    return [CounterTable(*about, events) for about, part in parts if (events := counter_table(part))]
