"""The paper's test, for many groups of runs at once. It takes every run as independent."""

import numpy as np
import pandas as pd
from scipy import stats

# scipy's default is exact while one side has at most 8 runs and nothing is tied.
_EXACT_UP_TO_RUNS = 8
# Its cost grows with the square of n_pre * n_post: 8 runs against 100 000 would take minutes.
_EXACT_UP_TO_PRODUCT = 20_000


def p_values(runs: pd.DataFrame) -> pd.Series:
    """The two-sided p of each `group` that has a `value` on both sides."""
    runs = runs[["group", "post", "value"]].sort_values(["group", "post"])
    values = runs["value"].to_numpy()
    groups = (
        runs.assign(tied=runs.duplicated(["group", "value"]))
        .groupby("group")
        .agg(size=("post", "size"), n_post=("post", "sum"), tied=("tied", "any"))
    )
    groups["first"] = groups["size"].cumsum() - groups["size"]
    groups["n_pre"] = groups["size"] - groups["n_post"]
    fewer = groups[["n_pre", "n_post"]].min(axis="columns")
    is_cheap = groups["n_pre"] * groups["n_post"] <= _EXACT_UP_TO_PRODUCT
    groups["exact"] = (fewer <= _EXACT_UP_TO_RUNS) & ~groups["tied"] & is_cheap

    result = pd.Series(np.nan, index=groups.index)
    for _, alike in groups[fewer > 0].groupby(["n_pre", "n_post", "exact"]):
        size, n_pre, exact = alike[["size", "n_pre", "exact"]].iloc[0]
        table = values[alike["first"].to_numpy()[:, np.newaxis] + np.arange(size)]
        method = "exact" if exact else "asymptotic"
        result.loc[alike.index] = stats.mannwhitneyu(table[:, :n_pre], table[:, n_pre:], axis=1, method=method).pvalue
    return result
