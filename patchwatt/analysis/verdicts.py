"""From findings to verdicts: the correction for many tests, and the noise floor. Both need other comparisons."""

import numpy as np
import pandas as pd

from patchwatt.analysis.columns import CONCLUSION_COLUMNS, FALSE_DISCOVERY_RATE, VERDICT_COLUMNS
from patchwatt.analysis.findings import findings

WHOLE_FILE = "all samples given"


def verdicts(samples: pd.DataFrame, margin_pct: float) -> pd.DataFrame:
    """Takes valid samples with the columns of a samples file. A figure that cannot be known is NA."""
    return concluded(findings(samples, margin_pct).fillna({"family": WHOLE_FILE}))


def concluded(found: pd.DataFrame) -> pd.DataFrame:
    """Takes all the findings of one or more machines. A family ends at its machine."""
    family = found.groupby(["family", "machine"], dropna=False).ngroup()
    power = _corrected(found, family, "power_")[["q_value", "verdict"]].add_prefix("power_")
    conclusions = _corrected(found, family, "").join([power, _noise_floor(found)]).astype(CONCLUSION_COLUMNS)
    return found.join(conclusions)[list(VERDICT_COLUMNS)]


def q_values(p: pd.Series, family: pd.Series) -> pd.Series:
    """Benjamini and Hochberg's, within each family. An unknown p is not a test."""
    falling = p.dropna().sort_values(ascending=False)
    tests = falling.groupby(family)
    bound = falling * tests.transform("size") / (tests.cumcount(ascending=False) + 1)
    return bound.groupby(family).cummin().reindex(p.index)


def _corrected(found: pd.DataFrame, family: pd.Series, prefix: str) -> pd.DataFrame:
    call, p = found[f"{prefix}uncorrected_verdict"], found[f"{prefix}p_value"].astype(float)
    # A real but negligible effect is no discovery, so it must not lower the bar for the others.
    is_negligible = call.isin(["negligible"])
    q = q_values(p.mask(is_negligible, 1), family).mask(is_negligible)
    return pd.DataFrame(
        {
            "family_size": p.notna().groupby(family).transform("sum"),
            "q_value": q,
            "verdict": call.mask(q > FALSE_DISCOVERY_RATE, "inconclusive"),
        }
    )


def _noise_floor(found: pd.DataFrame) -> pd.DataFrame:
    """Twice the root mean square of the controls' overheads. A control that hit 0 by luck counts with its error."""
    size = found[["overhead_pct", "sem_pct"]].astype(float).abs().max(axis="columns", skipna=False)
    squares = (size**2).where(found["control"].astype(bool))
    floor = pd.Series(np.nan, index=found.index)
    source = pd.Series(index=found.index, dtype="string")
    for alike, which in ((["benchmark"], "this benchmark"), ([], "other benchmarks")):
        controls = squares.groupby([found[name] for name in ("machine", "metric", *alike)], dropna=False)
        count = controls.transform("count")
        count = count[(count > 0) & floor.isna()]
        floor = floor.fillna(2 * controls.transform("mean") ** 0.5)
        source[count.index] = count.map({n: f"{n} control{'s' * (n != 1)} of {which}" for n in count.unique().tolist()})
    return pd.DataFrame({"noise_floor_pct": floor, "noise_floor_from": source})
