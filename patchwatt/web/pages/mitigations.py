"""A sweep's two tables, or the paper's."""

from patchwatt.database import costs, sweeps
from patchwatt.stages.context import Context
from patchwatt.stages.sweep import kept_result
from patchwatt.stages.sweep_results import INSIGNIFICANT
from patchwatt.stages.verdicts import rows_of
from patchwatt.study import published
from patchwatt.web.pages import Facts, Query, choice

PAPER = "paper"
MOST_SINGLE = 20


def gather(context: Context, query: Query) -> Facts:
    stored = {str(sweep["id"]): sweep for sweep in reversed(sweeps.every(context.db))}
    chosen = choice(query, "sweep", [*stored, PAPER], next(iter(stored), ""))
    facts = {"sweeps": [{"sweep": each["id"], "kernel": each["kernel"]} for each in stored.values()], "sweep": chosen}
    if chosen == PAPER:
        return facts | {"result": _published(), "single": []}
    return facts | {
        "result": kept_result(context, stored[chosen]) if chosen else None,
        **costs.caveats(context.db),
        "single": costs.other_comparisons(context.db, MOST_SINGLE, of_boot_options=True),
    }


def _published() -> Facts:
    """In the shape of a sweep's result."""
    rows = list(rows_of(published.mitigation_overheads()))
    return {
        "citation": f"{published.RAUSCHER}. Tables 3 and 4: Linux 6.2, {published.RAUSCHER_MACHINE}, 54 runs a side.",
        "options": [{"option": option} for option in dict.fromkeys(row["option"] for row in rows)],
        "cells": [
            {"option": row["option"], "benchmark": row["benchmark"], "metric": metric}
            | {"overhead_pct": (pct := row[f"{metric}_pct"]), "finding": _finding(pct)}
            for row in rows
            for metric in ("runtime", "energy")
        ],
        "geometric_means": [],
    }


def _finding(pct: float | None) -> str:
    return INSIGNIFICANT if pct is None else "lower" if pct < 0 else "higher"
