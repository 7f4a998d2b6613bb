"""How each counter differs between the sides of one comparison, benchmark and setting.

Counts are a frame with the columns side, boot, pass, event, value and work, as in the view `valid_counts`.
"""

import math

import numpy as np
import pandas as pd
from scipy import stats

from patchwatt.analysis.findings import PAPER_ALPHA
from patchwatt.analysis.papers.perf_events import IN_EVERY_PASS, SYSTEM_CALLS
from patchwatt.analysis.results import EventChange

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


def counter_table(counts: pd.DataFrame) -> list[EventChange]:
    """A row for each event that both sides have, per unit of work. The runs of one boot count as one."""
    boots = per_unit_of_work(counts).groupby(["event", "side", "boot"], sort=False)["value"].mean()
    rows = []
    for event, values in boots.groupby(level="event", sort=False):
        pre, post = (values[values.index.get_level_values("side") == side].to_numpy() for side in ("pre", "post"))
        if len(pre) and len(post):
            rows.append(_change(str(event), pre, post))
    return rows


def _change(event: str, pre: np.ndarray, post: np.ndarray) -> EventChange:
    before, after = float(pre.mean()), float(post.mean())
    change = sem = None
    if before > 0:
        change = 100 * (after / before - 1)
        if min(len(pre), len(post)) > 1:
            sem = 100 * math.hypot(stats.sem(post), after / before * stats.sem(pre)) / before
    return EventChange(event, before, after, change, sem, len(pre), len(post), *_test(pre, post))


def _test(pre: np.ndarray, post: np.ndarray) -> tuple[str | None, float | None, bool | None]:
    """Huerta and Lilja's choice: an unpaired t-test if both sides look normal, else Wilcoxon's rank-sum test."""
    if min(len(pre), len(post)) < _FEWEST_TO_TEST:
        return None, None, None
    if _looks_normal(pre) and _looks_normal(post):
        test, p = "t-test", stats.ttest_ind(pre, post, equal_var=False).pvalue
    else:
        test, p = "Wilcoxon", stats.mannwhitneyu(pre, post).pvalue if np.ptp([*pre, *post]) else 1
    return test, float(p), bool(p < PAPER_ALPHA)


def _looks_normal(values: np.ndarray) -> bool:
    varies = np.ptp(values) > 1e-12 * values.max()
    return bool(varies and stats.shapiro(stats.zscore(values)).pvalue >= PAPER_ALPHA)
