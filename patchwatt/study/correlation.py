"""How two series go together. A figure that too few or constant values leave undefined is None."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FEWEST_POINTS = 3
"""A line goes through any two."""


@dataclass(frozen=True)
class Line:
    slope: float
    intercept: float

    def r_squared(self, x: pd.Series, y: pd.Series) -> float | None:
        """The share of y's variance that it explains. On points that it was not fitted to, that can be negative."""
        if len(y) < FEWEST_POINTS or _is_constant(y):
            return None
        return float(1 - ((y - self.slope * x - self.intercept) ** 2).sum() / ((y - y.mean()) ** 2).sum())


def line_through(x: pd.Series, y: pd.Series) -> Line | None:
    if len(x) < FEWEST_POINTS or _is_constant(x):
        return None
    slope = float(x.cov(y) / x.var())
    return Line(slope, float(y.mean() - slope * x.mean()))


def pearson(x: pd.Series, y: pd.Series) -> float | None:
    return None if len(x) < FEWEST_POINTS or _is_constant(x) or _is_constant(y) else float(x.corr(y))


def spearman(x: pd.Series, y: pd.Series) -> float | None:
    return None if _is_constant(x) or _is_constant(y) else pearson(x.rank(), y.rank())


def _is_constant(values: pd.Series) -> bool:
    return bool(values.empty or np.isclose(values.min(), values.max(), rtol=1e-9, atol=1e-12))
