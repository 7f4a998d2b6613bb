"""From runs to an estimate, for many groups of runs at once, with the boot as the unit of evidence.

Runs are a frame of `group` (0, 1, ...), `post` (bool), `value`, and the codes `boot` and `block` (-1 where unknown).
"""

import numpy as np
import pandas as pd

from patchwatt.analysis import estimate

FEW_UNITS = 5
"""Fewer values than this are easily equal through rounding, which does not show that they have no spread."""
TRIMMED = list(estimate.Mean._fields)
PLAIN = [f"plain_{field}" for field in TRIMMED]
"""The columns of the two means of an Estimate."""


def assign_units(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds `paired`, and `unit`: the block where blocks pair the boots, else the boot, else the run itself.

    A paired group keeps only its complete pairs.
    """
    boot_side = runs.groupby(["group", "post", "boot"], sort=False)["block"]
    spans_blocks = (runs["boot"] >= 0) & (boot_side.transform("min") != boot_side.transform("max"))
    block_sides = runs.groupby(["group", "block"], sort=False)["post"]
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


def estimates(runs: pd.DataFrame) -> pd.DataFrame:
    """TRIMMED and PLAIN for each group of the runs that `assign_units` gave, and its `units` a side."""
    boots = runs.groupby(["group", "unit", "post", "boot"])["value"].mean()
    units = boots.groupby(level=["group", "unit", "post"]).mean().reset_index()
    paired = runs.groupby("group")["paired"].first()
    found = of_means(units)
    found[PLAIN] = found[TRIMMED]

    # In this order, each pre of a paired group is followed by its post.
    in_pairs = units["value"].to_numpy()[units["group"].map(paired).to_numpy(bool)]
    log_ratios = np.log(in_pairs[1::2] / in_pairs[::2])
    sizes = found["units"][paired]
    for size, starts in (sizes.cumsum() - sizes).groupby(sizes):
        table = log_ratios[starts.to_numpy()[:, np.newaxis] + np.arange(size)]
        found.loc[starts.index, TRIMMED + PLAIN] = np.concatenate(estimate.of_pairs(table)).T
    found.loc[(found["error"] == 0) & (found["units"] < FEW_UNITS), ["error", "freedom"]] = np.nan
    return found.assign(paired=paired)


def of_means(values: pd.DataFrame) -> pd.DataFrame:
    """Welch's t for the log of the ratio of the sides' means, by the delta method. Each `value` is one unit."""
    groups = np.unique(values["group"])
    pre, post = (
        side.groupby("group")["value"].agg(["mean", "sem", "count"]).reindex(groups)
        for side in (values[~values["post"]], values[values["post"]])
    )
    pre_part, post_part = (pre["sem"] / pre["mean"]) ** 2, (post["sem"] / post["mean"]) ** 2
    variance = pre_part + post_part
    freedom = variance**2 / (pre_part**2 / (pre["count"] - 1) + post_part**2 / (post["count"] - 1))
    is_constant = variance < estimate.ROUNDING**2
    return pd.DataFrame(
        {
            "centre": np.log(post["mean"] / pre["mean"]),
            "error": variance.mask(is_constant, 0) ** 0.5,
            "freedom": freedom.mask(is_constant, 1),
            "units": np.minimum(pre["count"].fillna(0), post["count"].fillna(0)).astype(int),
        }
    )
