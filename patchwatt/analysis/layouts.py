"""Is it the change, or did code move? Holds a significant result against the same change in other code layouts."""

import numpy as np
import pandas as pd
from scipy import special

from patchwatt.analysis.estimate import CONFIDENCE

_SAME_QUESTION = ["comparison", "benchmark", "metric", "machine"]
_FIGURES = ["layout", "overhead_pct", "sem_pct", "ci_low", "ci_high", "call"]
_SUFFIXES = ("", "_other")
_DESCRIBED = ["layout_other", "overhead_pct_other", "ci_low_other", "ci_high_other"]


def fold(rows: pd.DataFrame) -> pd.DataFrame:
    """Turns the rows of other layouts into `confirmation` and `other_layouts` of the ordinary build's row.

    A layout whose ordinary build was not measured keeps a row of its own.
    """
    is_other = (rows["layout"] != "").astype(bool)
    if not is_other.any():
        return rows.assign(confirmation=None, other_layouts=None)
    figures = rows[[*_SAME_QUESTION, *_FIGURES]].rename_axis("row")
    both = (
        figures[~is_other].reset_index().merge(figures[is_other].reset_index(), on=_SAME_QUESTION, suffixes=_SUFFIXES)
    )

    # Signed, so that the ordinary build's effect is positive.
    sign = np.sign(both["overhead_pct"])
    ends = both[["ci_low_other", "ci_high_other"]].mul(sign, axis="index")
    near, far = ends.min(axis="columns"), ends.max(axis="columns")
    least_effect = both[["ci_low", "ci_high"]].abs().min(axis="columns")
    agrees = (near > 0) & ((both["call_other"] != "negligible") | (far >= least_effect))
    # A result that was picked for being significant tends to be too large, so its own error must count as well.
    shortfall = sign * (both["overhead_pct"] - both["overhead_pct_other"])
    by_chance = special.ndtri((1 + CONFIDENCE) / 2) * np.hypot(both["sem_pct"], both["sem_pct_other"])
    contradicts = ~agrees & (far < both["overhead_pct"].abs()) & (shortfall > by_chance)

    tested = pd.DataFrame({"agrees": agrees, "contradicts": contradicts})[both["call"].isin(["higher", "lower"])]
    votes = tested.groupby(both["row"]).agg({"agrees": "all", "contradicts": "any"}).astype(bool)
    confirmation = np.select([votes["contradicts"], votes["agrees"]], ["layout effect", "confirmed"], "undecided")
    described = pd.Series([_described(*other) for other in both[_DESCRIBED].to_numpy()], dtype=object)
    return rows.assign(
        confirmation=pd.Series(confirmation, index=votes.index, dtype="string"),
        other_layouts=described.groupby(both["row"]).agg("; ".join),
    ).drop(index=both["row_other"].unique())


def _described(layout: str, overhead: float, low: float, high: float) -> str:
    if np.isnan(overhead):
        return f"{layout} has no result"
    return f"{layout} {overhead:+.2f}% ({'spread unknown' if np.isnan(low) else f'{low:+.2f}..{high:+.2f}'})"
