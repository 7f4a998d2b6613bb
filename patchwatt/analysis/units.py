"""From runs to an effect, for many groups of runs at once, with the boot as the unit of evidence.

Runs are a frame of `group` (0, 1, ...), `post` (bool), `value`, and the codes `boot` and `block` (-1 where unknown).
"""

import numpy as np
import pandas as pd

from patchwatt.analysis import intervals, notes
from patchwatt.analysis.intervals import FIXED, Design

FEW_UNITS = 5
"""Fewer values than this are easily equal through rounding, which does not show that they have no spread."""
TRIMMED = list(intervals.Mean._fields)
PLAIN = [f"plain_{field}" for field in TRIMMED]
"""The columns of the two means of an Effect."""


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


def effects(runs: pd.DataFrame) -> pd.DataFrame:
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
        found.loc[starts.index, TRIMMED + PLAIN] = np.concatenate(intervals.of_pairs(table)).T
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
    is_constant = variance < intervals.ROUNDING**2
    return pd.DataFrame(
        {
            "centre": np.log(post["mean"] / pre["mean"]),
            "error": variance.mask(is_constant, 0) ** 0.5,
            "freedom": freedom.mask(is_constant, 1),
            "units": np.minimum(pre["count"].fillna(0), post["count"].fillna(0)).astype(int),
        }
    )


_SUBJECT = ["comparison", "benchmark", "layout"]
_FLAGS = ["control", "simulated_energy"]
_WHERE = ["machine", "setting"]


def group(samples: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs, and their groups numbered in order of name. A name that is absent is empty.

    Sides that share no setting form one group, which has a `mismatch`.
    """
    if not samples["side"].isin(["pre", "post"]).all():
        raise ValueError("every side must be pre or post")
    post = (samples["side"] == "post").to_numpy(bool)
    kind, kinds = _distinct(samples, [*_SUBJECT, *_WHERE, "side", "design", "family", *_FLAGS, "mode"])
    kinds["has_post"] = (kinds["side"] == "post").astype(bool)
    kinds["has_pre"] = ~kinds["has_post"]
    kinds["shared"] = kinds.groupby(_SUBJECT + _WHERE)[["has_pre", "has_post"]].transform("any").all(axis="columns")
    subject = kinds.groupby(_SUBJECT)[["has_pre", "has_post", "shared"]].transform("any")
    is_mismatch = subject["has_pre"] & subject["has_post"] & ~subject["shared"]
    kinds["mismatch"] = _mismatch_notes(kinds[is_mismatch])
    kinds.loc[is_mismatch, _WHERE] = ""

    kinds[_FLAGS] = (kinds[_FLAGS] == "True").astype(bool)
    by_group = kinds.join(_looks(kinds["design"])).groupby(_SUBJECT + _WHERE)
    groups = by_group.agg(
        {"mismatch": "first", "family": "max", "control": "all", "floor": "min", "cap": "max"}
        | {"mode": "first", "simulated_energy": "any"}
    ).reset_index()
    runs = {"group": by_group.ngroup().to_numpy()[kind], "post": post}
    return pd.DataFrame(runs | {column: _codes(samples, column) for column in ("boot", "block")}), groups


def _distinct(samples: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """The columns' distinct rows as text, and which of them each sample has."""
    by_kind = samples.groupby([name for name in columns if name in samples], dropna=False, sort=False, observed=True)
    kind = by_kind.ngroup().to_numpy()
    firsts = samples.iloc[np.unique(kind, return_index=True)[1]]
    return kind, firsts.reindex(columns=columns).astype("string").fillna("").reset_index(drop=True)


def _looks(names: pd.Series) -> pd.DataFrame:
    """The floor and cap of sequential designs. A group that mixes designs gets the widest."""
    designs = {name: Design.named(name or FIXED.name) for name in names.unique()}
    if None in designs.values():
        raise ValueError("every design must be fixed or sequential")
    sequential = {name: design for name, design in designs.items() if design and len(design.looks) > 1}
    return pd.DataFrame(
        {end: names.map({name: getattr(each, end) for name, each in sequential.items()}) for end in ("floor", "cap")},
        dtype=float,
    )


def _mismatch_notes(kinds: pd.DataFrame) -> pd.Series:
    subjects = list(kinds[_SUBJECT].itertuples(index=False, name=None))
    sides: dict[tuple[str, ...], tuple[set[str], set[str]]] = {subject: (set(), set()) for subject in subjects}
    for subject, (machine, setting, has_post) in zip(subjects, kinds[[*_WHERE, "has_post"]].to_numpy(), strict=True):
        sides[subject][int(has_post)].add(setting if machine in setting else f"{machine} {setting}".strip())
    texts = {subject: notes.mismatch_note(*names) for subject, names in sides.items()}
    return pd.Series([texts[subject] for subject in subjects], index=kinds.index, dtype="string")


def _codes(samples: pd.DataFrame, column: str) -> np.ndarray:
    return pd.factorize(samples[column])[0] if column in samples else np.full(len(samples), -1)
