"""Rauscher et al.'s analysis of our verdicts, or of their own published tables. docs/study.md describes the keys."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from patchwatt.analysis.columns import VERDICT_COLUMNS
from patchwatt.database import outcomes, verdicts
from patchwatt.errors import UsageError
from patchwatt.stages.context import Context
from patchwatt.stages.counters import comparison_called, counter_tables
from patchwatt.stages.verdicts import current_verdicts
from patchwatt.study import published
from patchwatt.study.time_and_energy import Significance, place_of, points_of, relation

Facts = dict[str, Any]

OTHER_COMPARISONS = "other comparisons"
_OF_ONE_COMPARISON = "the benchmarks of "


def of_verdicts(found: pd.DataFrame, significance: Significance) -> Facts:
    return _study(points_of(found, significance), significance)


def of_database(context: Context, significance: Significance, cases: Sequence[str]) -> Facts:
    rows = list(current_verdicts(context.db, context.settings.margin_pct))
    points = points_of(pd.DataFrame(rows, columns=list(VERDICT_COLUMNS)), significance)
    differing = set(points["comparison"][_is_significant(points)])
    funnel = outcomes.funnel(context.db)
    return _study(points, significance) | {
        "funnel": {
            "cves": sum(row["cves"] for row in funnel),
            "outcomes": {row["outcome"]: row["cves"] for row in funnel},
            "significant": sum(name in differing for name in outcomes.measured_cves(context.db).values()),
        },
        "cases": [_case(context, name) for name in cases],
    }


def of_published() -> Facts:
    """An insignificant figure is not published, and counts as 0."""
    points = published.mitigation_overheads().fillna(0).rename(columns={"option": "comparison"})
    where = {"machine": published.RAUSCHER_MACHINE, "setting": None, "family": "Rauscher et al.'s mitigation options"}
    return _study(points.assign(**where), Significance.PAPER) | {"source": published.RAUSCHER}


def _study(points: pd.DataFrame, significance: Significance) -> Facts:
    """Machines are never pooled, nor are CVE fixes and mitigations."""
    where = points[["machine", "setting", "family"]].fillna("").astype(str)
    place = pd.Series([place_of(*each) for each in where[["machine", "setting"]].to_numpy()], points.index, dtype=str)
    family = where["family"].mask(where["family"].str.startswith(_OF_ONE_COMPARISON), OTHER_COMPARISONS)
    sections = [
        {
            "family": name,
            "place": machine or None,
            "comparisons": part["comparison"].nunique(),
            "significant_comparisons": part["comparison"][_is_significant(part)].nunique(),
            "without_energy": int(part["energy_pct"].isna().sum()),
            **relation(part),
        }
        for (name, machine), part in points.groupby([family, place])
    ]
    return {"significance": significance, "source": None, "funnel": None, "sections": sections, "cases": []}


def _is_significant(points: pd.DataFrame) -> pd.Series:
    return points["runtime_significant"] | points["energy_significant"]


def _case(context: Context, name: str) -> Facts:
    comparison_id = comparison_called(context.db, name)
    if not (tables := counter_tables(context.db, comparison_id)):
        raise UsageError(f"{name} has no stored counters. They are taken on hardware, as the setting `counters` says.")
    for table in tables:
        if theirs := published.counter_changes(name.strip().upper(), table["benchmark"]):
            table["events"] = [row | {"published_pct": theirs.get(row["event"])} for row in table["events"]]
    return {"name": name, "verdicts": verdicts.of(context.db, comparison_id), "counters": tables}
