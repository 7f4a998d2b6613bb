"""How each counter differs between the sides of one comparison, benchmark and setting.

Counts are a frame with the columns side, boot, pass, event, value and work, as in the view `valid_counts`.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from patchwatt.analysis.findings import PAPER_ALPHA
from patchwatt.counters.events import IN_EVERY_PASS, SYSTEM_CALLS

RUN = ["side", "boot", "pass"]
_FEWEST_TO_TEST = 3
"""Shapiro and Wilk's test needs so many."""


def per_unit_of_work(counts: pd.DataFrame) -> pd.DataFrame:
    """Counting system calls slows them, so such a run's cycles and instructions give way to those of other runs."""
    counts = counts[counts["work"].astype(float) > 0]
    is_traced = (counts["event"] == SYSTEM_CALLS).groupby([counts[name] for name in RUN]).transform("any")
    has_others = (~is_traced).groupby([counts["side"], counts["event"]]).transform("any")
    counts = counts[~(is_traced & has_others & counts["event"].isin(IN_EVERY_PASS))]
    return counts.assign(value=counts["value"] / counts["work"].astype(float), work=1)


def counter_table(counts: pd.DataFrame) -> list[dict[str, Any]]:
    """A row for each event that both sides have, per unit of work. The runs of one boot count as one."""
    boots = per_unit_of_work(counts).groupby(["event", "side", "boot"], sort=False)["value"].mean()
    rows = []
    for event, values in boots.groupby(level="event", sort=False):
        pre, post = (values[values.index.get_level_values("side") == side].to_numpy() for side in ("pre", "post"))
        if len(pre) and len(post):
            rows.append({"event": event, **_change(pre, post), **_test(pre, post)})
    return rows


def _change(pre: np.ndarray, post: np.ndarray) -> dict[str, Any]:
    before, after = float(pre.mean()), float(post.mean())
    change = sem = None
    if before > 0:
        change = 100 * (after / before - 1)
        if min(len(pre), len(post)) > 1:
            sem = 100 * math.hypot(stats.sem(post), after / before * stats.sem(pre)) / before
    return {"pre": before, "post": after, "change_pct": change, "sem_pct": sem, "n_pre": len(pre), "n_post": len(post)}


def _test(pre: np.ndarray, post: np.ndarray) -> dict[str, Any]:
    """Huerta and Lilja's choice: an unpaired t-test if both sides look normal, else Wilcoxon's rank-sum test."""
    if min(len(pre), len(post)) < _FEWEST_TO_TEST:
        return dict.fromkeys(("test", "p_value", "significant"))
    if _looks_normal(pre) and _looks_normal(post):
        test, p = "t-test", stats.ttest_ind(pre, post, equal_var=False).pvalue
    else:
        test, p = "Wilcoxon", stats.mannwhitneyu(pre, post).pvalue if np.ptp([*pre, *post]) else 1
    return {"test": test, "p_value": float(p), "significant": bool(p < PAPER_ALPHA)}


def _looks_normal(values: np.ndarray) -> bool:
    varies = np.ptp(values) > 1e-12 * values.max()
    return bool(varies and stats.shapiro(stats.zscore(values)).pvalue >= PAPER_ALPHA)
