"""The overhead and its interval, for many groups of runs at once, with the boot as the unit of evidence.

Runs are a frame of `group` (0, 1, ...), `post` (bool), `value`, and the codes `boot` and `block` (-1 where unknown).
"""

import numpy as np
import pandas as pd
from scipy import stats

CONFIDENCE = 0.99
_LARGEST_LOG = 690  # Beyond it, a percentage overflows.


def assign_units(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds `paired`, and `unit`: the block where blocks pair the boots, else the boot, else the run itself.

    A paired group keeps only its complete pairs.
    """
    boot_side = runs.groupby(["group", "post", "boot"])["block"]
    spans_blocks = (runs["boot"] >= 0) & (boot_side.transform("min") != boot_side.transform("max"))
    block_sides = runs.groupby(["group", "block"])["post"]
    in_pair = block_sides.transform("min") != block_sides.transform("max")
    is_unblocked = ((runs["block"] < 0) | spans_blocks).groupby(runs["group"]).transform("any")
    paired = ~is_unblocked & in_pair.groupby(runs["group"]).transform("any")

    # The three kinds of code are interleaved so that they cannot collide.
    unit = np.select(
        [paired, runs["boot"] >= 0, runs["block"] >= 0],
        [3 * runs["block"], 3 * runs["boot"] + 1, 3 * runs["block"]],
        3 * np.arange(len(runs)) + 2,
    )
    return runs.assign(paired=paired, unit=unit)[in_pair | ~paired]


def estimate(runs: pd.DataFrame) -> pd.DataFrame:
    """One row for each group of the runs that `assign_units` gave. What cannot be known is NaN."""
    boots = runs.groupby(["group", "post", "unit", "boot"])["value"].mean()
    units = boots.groupby(level=["group", "post", "unit"]).mean()
    paired = runs.groupby("group")["paired"].first()
    is_post = units.index.get_level_values("post").to_numpy(bool)
    pre_units, post_units = units[~is_post].droplevel("post"), units[is_post].droplevel("post")
    pre, post = _summarise(pre_units, paired.index), _summarise(post_units, paired.index)
    log_ratio = np.log(post["mean"] / pre["mean"])

    pairs = _summarise((post_units / pre_units).dropna().transform(np.log), paired.index)
    welch_error, welch_freedom = _welch(pre, post)
    centre = pairs["mean"].where(paired, log_ratio)
    error = pairs["sem"].where(paired, welch_error)
    freedom = (pairs["count"] - 1).where(paired, welch_freedom)
    reach = error * _t_quantile(freedom)
    return pd.DataFrame(
        {
            "overhead_pct": _percent(log_ratio),
            # Skewed pairs can put the ratio of means outside the interval of the log ratios, which then grows.
            "ci_low": _percent(np.minimum(centre - reach, log_ratio)),
            "ci_high": _percent(np.maximum(centre + reach, log_ratio)),
            "sem_pct": 100 * np.exp(log_ratio) * error,
            "n_pairs": pairs["count"].where(paired),
            "units_pre": pre["count"],
            "units_post": post["count"],
            "paired": paired,
        }
    )


def _summarise(values: pd.Series, groups: pd.Index) -> pd.DataFrame:
    return values.groupby(level="group").agg(["mean", "sem", "count"]).reindex(groups).fillna({"count": 0})


def _welch(pre: pd.DataFrame, post: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The standard error of the log of the ratio of means (delta method), and its degrees of freedom."""
    pre_part, post_part = (pre["sem"] / pre["mean"]) ** 2, (post["sem"] / post["mean"]) ** 2
    variance = pre_part + post_part
    freedom = variance**2 / (pre_part**2 / (pre["count"] - 1) + post_part**2 / (post["count"] - 1))
    return variance**0.5, freedom.mask(variance == 0, 1)


def _t_quantile(freedom: pd.Series) -> np.ndarray:
    distinct, positions = np.unique(freedom, return_inverse=True)
    return np.asarray(stats.t.ppf((1 + CONFIDENCE) / 2, distinct))[positions]


def _percent(log_ratio: np.ndarray | pd.Series) -> np.ndarray:
    return np.asarray(100 * np.expm1(np.minimum(log_ratio, _LARGEST_LOG)))
