"""The shape of real noise, for the simulation in verdicts.py: fits it to a samples file, and draws from it.

    python -m benchmarks.verdicts_noise SAMPLES "Where they come from"

It prints an entry for verdicts_noise.json. The samples need `boot` and `block`. Only the shape is kept: the simulation
scales it to each deviation.
"""

import json
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from patchwatt.analysis.samples_file import read_samples

OUTLIER_BEYOND = 3.5
_FEWEST_RUNS = 20
"""A side. With fewer, the runs' own median and spread are too uncertain to tell outliers."""


@dataclass(frozen=True)
class Shape:
    """Of log runtimes. Shares are of the variance without outliers; the rest belongs to the single run."""

    source: str = "normal, independent noise"
    drift_share: float = 0
    """Common to the two boots of a pair."""
    drift_memory: float = 0
    """The drift's correlation from one pair to the next."""
    boot_share: float = 0
    """Common to the benchmarks of a boot."""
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


SHAPES = {"normal": Shape()} | {
    name: Shape(**fields) for name, fields in json.loads(Path(__file__).with_suffix(".json").read_text()).items()
}


@dataclass(frozen=True)
class Recording:
    """Real pairs of runs, outliers included. Drawing them at random checks a shape without assuming one."""

    series: list[np.ndarray] = field(repr=False)
    pairs: int

    @staticmethod
    def of(samples: pd.DataFrame) -> "Recording":
        table = _standardised(samples).pivot_table("z", ["series", "block"], "side").dropna()
        return Recording([each.to_numpy() for _, each in table.groupby("series")], len(table))

    def draw(self, random: np.random.Generator, tests: int, pairs: int) -> np.ndarray:
        """Each test keeps to one series. Which run of a pair is `pre` is random, as in measuring."""
        chosen = random.integers(len(self.series), size=tests)
        return random.permuted([random.choice(self.series[each], pairs) for each in chosen], axis=2)


def _standardised(samples: pd.DataFrame) -> pd.DataFrame:
    """Adds `series`, `is_outlier` and `z`: the log runtime, in deviations of the series without its outliers.

    A benchmark's controls are one series, in the order of their names.
    """
    runs = samples.dropna(subset=["boot", "block"]).astype({"block": str, "comparison": str}).astype({"block": int})
    runs["subject"] = runs["comparison"].mask(runs["control"], "")
    series = runs["series"] = runs.groupby(["subject", "benchmark", "setting"], dropna=False).ngroup()
    runs["block"] = runs.groupby(["series", "comparison", "block"]).ngroup()
    sides = [series, runs["side"]]
    logs = pd.Series(np.log(runs["seconds"] / runs["work"].fillna(1)), dtype=float)
    logs -= logs.groupby(sides).transform("median")
    robust = logs / logs.abs().groupby(series).transform("median") * stats.norm.ppf(0.75)
    runs["is_outlier"] = robust.abs() > OUTLIER_BEYOND
    body = logs.mask(runs["is_outlier"])
    runs["z"] = (logs - body.groupby(sides).transform("mean")) / body.groupby(series).transform("std")
    runs = runs[(logs.groupby(sides).transform("size") >= _FEWEST_RUNS) & np.isfinite(robust)]
    if runs.empty:
        sys.exit(f"The samples need `boot`, `block`, and {_FEWEST_RUNS} runs a side that vary.")
    return pd.DataFrame(runs.reset_index())


def fit(samples: pd.DataFrame, source: str) -> Shape:
    every_run = _standardised(samples)
    runs, outliers = every_run[~every_run["is_outlier"]], every_run.loc[every_run["is_outlier"], "z"].abs()

    def correlation(keys: list[str], apart: str, later: pd.DataFrame = runs) -> float:
        """Between runs that have the same keys, and differ in `apart`."""
        both = runs.merge(later, on=keys).query(f"{apart}_x != {apart}_y")
        return max(float((both["z_x"] * both["z_y"]).mean()), 0) if len(both) else 0

    drift = min(correlation(["series", "block"], "side"), 0.9)
    next_pair = correlation(["series", "block"], "side", runs.assign(block=runs["block"] - 1))
    return Shape(
        source=f"{source} ({len(every_run)} runs)",
        drift_share=round(drift, 3),
        drift_memory=round(min(next_pair / drift, 0.99), 3) if drift else 0,
        boot_share=round(max(min(correlation(["comparison", "side", "boot"], "index"), 1) - drift, 0), 3),
        skew=round(float(stats.skew(runs["z"])), 3),
        outlier_rate=round(len(outliers) / len(every_run), 4),
        outlier_size=round(max(OUTLIER_BEYOND, outliers.mean()), 2),
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(json.dumps(asdict(fit(read_samples(Path(sys.argv[1])), sys.argv[2])), indent=2))
