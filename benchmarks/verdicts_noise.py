"""The shape of real noise, for the simulation in verdicts.py: fits it to a samples file, and draws from it.

    python -m benchmarks.verdicts_noise SAMPLES "Where they come from" > benchmarks/verdicts_noise.json

The samples need `boot` and `block`. Only the shape is kept: the simulation scales it to each deviation.
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from patchwatt.analysis.samples_file import read_samples

OUTLIER_BEYOND = 3.5
_FEWEST_RUNS = 6
_SERIES = ["comparison", "benchmark", "setting"]


@dataclass(frozen=True)
class Shape:
    """Of log runtimes. Shares are of the variance without outliers; the rest belongs to the single run."""

    source: str = "normal, independent noise"
    drift_share: float = 0
    """Common to the two boots of a pair."""
    drift_memory: float = 0
    """The drift's correlation from one pair to the next."""
    boot_share: float = 0
    skew: float = 0
    outlier_rate: float = 0
    outlier_size: float = OUTLIER_BEYOND
    """The mean, in deviations. Outliers are slow runs, and come on top of the deviation."""

    def draw(self, random: np.random.Generator, tests: int, pairs: int) -> np.ndarray:
        """By test, pair and side, with one run a boot, and a deviation of 1."""
        size = (tests, pairs, 2)
        drift = random.normal(size=(tests, pairs, 1))
        for pair in range(1, pairs):
            drift[:, pair] = self.drift_memory * drift[:, pair - 1] + (1 - self.drift_memory**2) ** 0.5 * drift[:, pair]
        # Boots and runs are skewed alike, by as much as gives their sum with the drift the fitted skew.
        shares = np.array([self.boot_share, 1 - self.drift_share - self.boot_share])
        skewed = stats.pearson3.rvs(self.skew / (shares**1.5).sum(), size=(*size, 2), random_state=random)
        outliers = OUTLIER_BEYOND + random.exponential(self.outlier_size - OUTLIER_BEYOND, size)
        noise = self.drift_share**0.5 * drift + skewed @ shares**0.5
        return np.asarray(noise + outliers * (random.random(size) < self.outlier_rate))


def fit(samples: pd.DataFrame, source: str) -> Shape:
    runs = samples.dropna(subset=["boot", "block"]).astype({"block": str}).astype({"block": int})
    logs = pd.Series(np.log(runs["seconds"] / runs["work"].fillna(1)), dtype=float)
    series = runs.groupby(_SERIES, dropna=False).ngroup()
    sides = [series, runs["side"]]
    logs -= logs.groupby(sides).transform("median")
    robust = logs / logs.abs().groupby(series).transform("median") * stats.norm.ppf(0.75)
    robust = robust[(logs.groupby(sides).transform("size") >= _FEWEST_RUNS) & np.isfinite(robust)]
    if robust.empty:
        sys.exit(f"The samples need `boot`, `block`, and {_FEWEST_RUNS} runs a side that vary.")
    outliers, body = robust[robust > OUTLIER_BEYOND], robust[robust.abs() <= OUTLIER_BEYOND]
    body -= body.groupby(sides).transform("mean")
    runs = runs.assign(series=series, z=body / body.groupby(series).transform("std")).dropna(subset="z").reset_index()

    def correlation(keys: list[str], apart: str, later: pd.DataFrame = runs) -> float:
        """Between runs that have the same keys, and differ in `apart`."""
        both = runs.merge(later, on=keys).query(f"{apart}_x != {apart}_y")
        return max(float((both["z_x"] * both["z_y"]).mean()), 0) if len(both) else 0

    drift = min(correlation(["series", "block"], "side"), 0.9)
    next_pair = correlation(["series", "block"], "side", runs.assign(block=runs["block"] - 1))
    return Shape(
        source=f"{source} ({len(robust)} runs)",
        drift_share=round(drift, 3),
        drift_memory=round(min(next_pair / drift, 0.99), 3) if drift else 0,
        boot_share=round(max(min(correlation(["comparison", "side", "boot"], "index"), 1) - drift, 0), 3),
        skew=round(float(stats.skew(runs["z"])), 3),
        outlier_rate=round(len(outliers) / len(robust), 4),
        outlier_size=round(outliers.mean(), 2) if len(outliers) else OUTLIER_BEYOND,
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(json.dumps(asdict(fit(read_samples(Path(sys.argv[1])), sys.argv[2])), indent=2))
