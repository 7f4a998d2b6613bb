"""Sorts samples into the groups that are compared: one for each comparison, benchmark, layout and setting."""

import numpy as np
import pandas as pd

from patchwatt.analysis import notes
from patchwatt.analysis.design import FIXED, Design

_SUBJECT = ["comparison", "benchmark", "layout"]
_WHERE = ["machine", "setting"]


def group(samples: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs, and their groups numbered in order of name. A name that is absent is empty.

    Sides that share no setting form one group, which has a `mismatch`.
    """
    if not samples["side"].isin(["pre", "post"]).all():
        raise ValueError("every side must be pre or post")
    post = (samples["side"] == "post").to_numpy(bool)
    kind, kinds = _distinct(samples, [*_SUBJECT, *_WHERE, "side", "design", "family", "control"])
    kinds["has_post"] = (kinds["side"] == "post").astype(bool)
    kinds["has_pre"] = ~kinds["has_post"]
    kinds["shared"] = kinds.groupby(_SUBJECT + _WHERE)[["has_pre", "has_post"]].transform("any").all(axis="columns")
    subject = kinds.groupby(_SUBJECT)[["has_pre", "has_post", "shared"]].transform("any")
    is_mismatch = subject["has_pre"] & subject["has_post"] & ~subject["shared"]
    kinds["mismatch"] = _mismatch_notes(kinds[is_mismatch])
    kinds.loc[is_mismatch, _WHERE] = ""

    kinds["control"] = (kinds["control"] == "True").astype(bool)
    by_group = kinds.join(_looks(kinds["design"])).groupby(_SUBJECT + _WHERE)
    groups = by_group.agg(
        {"mismatch": "first", "family": "max", "control": "all", "floor": "min", "cap": "max"}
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
