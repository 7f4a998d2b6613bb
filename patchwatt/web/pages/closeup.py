"""One benchmark of one comparison: its boots, its power over time, its counters and Top-Down."""

from contextlib import suppress

import numpy as np

from patchwatt.analysis.results import About, EventChange, Verdict
from patchwatt.counters.events import IN_EVERY_PASS
from patchwatt.database import closeups, counts
from patchwatt.database.connection import Database, Row
from patchwatt.errors import UsageError
from patchwatt.study.counter_table import counter_table
from patchwatt.study.topdown import top_down
from patchwatt.web.pages import Facts

TRACE_POINTS = 300
_SECONDS_PER_VALUE = 0.001


def closeup(db: Database, comparison_id: str, verdict: Verdict) -> Facts:
    benchmark, setting = verdict.benchmark, verdict.setting or ""
    counted = counts.of_result(db, comparison_id, benchmark, setting)
    hierarchy = None
    with suppress(UsageError):  # it needs the events of a CPU that has formulas
        hierarchy = None if counted.empty else top_down(About(verdict.comparison), counted)
    tested = hierarchy.events if hierarchy else []
    rest = counted[~counted["event"].isin([row.event for row in tested])]
    return {
        "benchmark": benchmark,
        "setting": setting,
        "boots": closeups.boots(db, comparison_id, benchmark, setting),
        "power": [_averaged(trace) for trace in closeups.power_traces(db, comparison_id, benchmark, setting)],
        "counters": sorted(tested + ([] if rest.empty else counter_table(rest)), key=_basics_first),
        "top_down": hierarchy and hierarchy.nodes,
    }


def _basics_first(row: EventChange) -> tuple[bool, str]:
    return row.event not in IN_EVERY_PASS, row.event


def _averaged(trace: Row) -> Facts:
    watts = np.array(trace["watts"], dtype=float)
    parts = [part for part in np.array_split(np.flatnonzero(np.isfinite(watts)), TRACE_POINTS) if len(part)]
    return {
        "side": trace["side"],
        "block": trace["block"],
        "seconds": [float(part.mean() * _SECONDS_PER_VALUE) for part in parts],
        "watts": [float(watts[part].mean()) for part in parts],
    }
