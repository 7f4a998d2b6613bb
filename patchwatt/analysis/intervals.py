"""The log of the ratio of post to pre, with an interval and a p-value that allow for looking repeatedly.

The allowance is Pocock's boundary. Every array has one entry for each test.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from patchwatt.analysis.results import CONFIDENCE, TRIM

_GROWTH = 1.05
"""From look to look. A look costs no machine time, and close ones widen the interval less than they save.
Much closer ones would need more nodes."""
_NAME = re.compile(r"sequential(?: ([0-9]{1,6})-([0-9]{1,6}))?")
_BOUNDARIES = np.linspace(0, 8, 41)
_NODES = 96


@dataclass(frozen=True)
class Design:
    """Looks from `floor` to `cap` pairs of boots. With both equal there is one look: a fixed design."""

    floor: int = 6
    cap: int = 138

    @staticmethod
    def named(name: str) -> "Design | None":
        """The reverse of `name`. None for other text."""
        if name == "fixed":
            return FIXED
        if not (match := _NAME.fullmatch(name)):
            return None
        design = Design(int(match[1]), int(match[2])) if match[1] else Design()
        return design if 1 <= design.floor <= design.cap else None

    @property
    def name(self) -> str:
        return "fixed" if self.floor >= self.cap else f"sequential {self.floor}-{self.cap}"

    @property
    def looks(self) -> tuple[int, ...]:
        return _looks(min(self.floor, self.cap), self.cap)

    def overall(self, p_at_one_look: np.ndarray) -> np.ndarray:
        """The chance that any of the looks gives so small a p when nothing differs."""
        boundary = -special.ndtri(p_at_one_look / 2)
        return np.asarray(np.minimum(p_at_one_look * np.interp(boundary, _BOUNDARIES, _inflation(self.looks)), 1))

    def at_one_look(self, overall: float) -> float:
        """The reverse of `overall`."""
        inflation = _inflation(self.looks)
        chances = 2 * special.ndtr(-_BOUNDARIES) * inflation
        return overall / float(np.interp(-math.log(overall), -np.log(chances), inflation))


FIXED = Design(1, 1)


@cache
def _looks(floor: int, cap: int) -> tuple[int, ...]:
    steps = math.ceil(math.log(cap / floor, _GROWTH) - 1e-9)
    return tuple(sorted({round(pairs) for pairs in np.geomspace(floor, cap, steps + 1).tolist()}))


@cache
def _inflation(looks: tuple[int, ...]) -> np.ndarray:
    """For each boundary on |z|, the chance of crossing it at any look over that at one look.

    The density of the paths that have not crossed yet is carried from look to look by Gauss-Legendre quadrature.
    """
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    boundary = _BOUNDARIES[:, np.newaxis]
    z, weight = boundary * nodes, boundary * weights
    density = _normal_density(z)
    at_one_look = 2 * special.ndtr(-_BOUNDARIES)
    crossed = at_one_look.copy()
    for before, now in pairwise(looks):
        kept, spread = math.sqrt(before / now), math.sqrt(1 - before / now)
        mass = density * weight
        crossed += 2 * (mass * special.ndtr((kept * z - boundary) / spread)).sum(axis=1)
        step = _normal_density((z[:, :, np.newaxis] - kept * z[:, np.newaxis, :]) / spread) / spread
        density = np.einsum("bij,bj->bi", step, mass)
    return np.asarray(crossed / at_one_look)


def _normal_density(z: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-z * z / 2) / math.sqrt(2 * math.pi))


GROUP_CONFIDENCE = 0.95
"""Of a geometric mean."""
_LARGEST_LOG = 690  # Beyond it, a percentage overflows.
ROUNDING = 1e-13
"""A smaller error comes from floating point alone."""


class Mean(NamedTuple):
    centre: np.ndarray
    error: np.ndarray
    """NaN where the spread is unknown."""
    freedom: np.ndarray

    def interval(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """It holds at all of the design's looks at once, so also at the one where measuring stopped."""
        distinct, positions = np.unique(self.freedom, return_inverse=True)
        half = -special.stdtrit(distinct, design.at_one_look(1 - CONFIDENCE) / 2)[positions] * self.error
        return self.centre - half, self.centre + half

    def p_value(self, design: Design) -> np.ndarray:
        """Two-sided, and valid at whichever look measuring stopped."""
        t = np.abs(self.centre) / np.maximum(self.error, ROUNDING)
        return design.overall(2 * special.stdtr(self.freedom, -t))


class Effect(NamedTuple):
    """The trimmed mean, checked by the plain one: the pairs that were set aside may hold a cost that strikes rarely.

    In the direction in which those pairs pull, a claim must hold for both means.
    """

    trimmed: Mean
    plain: Mean

    def interval_pct(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        (low, high), (plain_low, plain_high) = self.trimmed.interval(design), self.plain.interval(design)
        pull = self.plain.centre - self.trimmed.centre
        low = np.where(pull < -ROUNDING, np.minimum(low, plain_low), low)
        high = np.where(pull > ROUNDING, np.maximum(high, plain_high), high)
        return percent(low), percent(high)

    def p_value(self, design: Design) -> np.ndarray:
        p, sign = self.trimmed.p_value(design), np.sign(self.trimmed.centre)
        plain_p = np.where(sign * self.plain.centre > 0, self.plain.p_value(design), 1)
        return np.where(sign * (self.plain.centre - self.trimmed.centre) < -ROUNDING, np.maximum(p, plain_p), p)


def of_pairs(log_ratios: np.ndarray) -> Effect:
    """Takes a row for each test, and a column for each pair."""
    return Effect(mean_of(log_ratios, TRIM), mean_of(log_ratios, 0))


def mean_of(log_ratios: np.ndarray, trim: float) -> Mean:
    """Tukey and McLaughlin's t for the trimmed mean, which is Student's if nothing is trimmed."""
    tests, pairs = log_ratios.shape
    cut = int(trim * pairs)
    kept = np.sort(log_ratios, axis=1)[:, cut : pairs - cut]
    size = kept.shape[1]
    if size < 2:
        return Mean(kept.mean(axis=1), np.full(tests, np.nan), np.full(tests, np.nan))
    winsorised = np.clip(log_ratios, kept[:, :1], kept[:, -1:])
    error = np.sqrt(winsorised.var(axis=1) * pairs / (size * (size - 1)))
    return Mean(kept.mean(axis=1), np.where(error < ROUNDING, 0, error), np.full(tests, size - 1.0))


def judge(low: np.ndarray, high: np.ndarray, margin_pct: float | np.ndarray) -> np.ndarray:
    """What one interval says, before any correction for the number of tests."""
    is_inside = (low >= -margin_pct) & (high <= margin_pct)
    return np.select([is_inside, low > 0, high < 0], ["negligible", "higher", "lower"], "inconclusive")


def percent(log_ratio: np.ndarray) -> np.ndarray:
    return np.asarray(100 * np.expm1(np.minimum(log_ratio, _LARGEST_LOG)))


class GeometricMean(NamedTuple):
    overhead_pct: float
    ci_low: float | None
    """None if some benchmark has only one pair."""
    ci_high: float | None

    def call(self, margin_pct: float) -> str:
        """What its interval says, with no correction for the number of tests."""
        low, high = np.array([self.ci_low, self.ci_high], dtype=float)
        return str(judge(low, high, margin_pct))


def geometric_mean(benchmarks: Sequence[Mapping[int, float]], design: Design = FIXED) -> GeometricMean:
    """Takes each benchmark's ratios of post to pre, by block. Each weighs the same, however many pairs it has.

    Benchmarks of one block share their two boots, so their errors are added as correlated, to the degree that their
    pairs show. The interval is about these benchmarks, not about others like them.
    """
    blocks = {block: column for column, block in enumerate({block for ratios in benchmarks for block in ratios})}
    centres, freedoms, shares = [], [], np.zeros(len(blocks))
    for ratios in benchmarks:
        logs = np.log(list(ratios.values()))
        (centre,), (error,), (freedom,) = mean_of(logs[np.newaxis], trim=0)
        residuals = logs - logs.mean()
        # Each block's share of the error: their squares add up to the error's.
        shares[[blocks[block] for block in ratios]] += error * residuals / (np.linalg.norm(residuals) or 1)
        centres.append(centre)
        freedoms.append(freedom)
    centre, error = np.mean(centres), np.linalg.norm(shares) / len(benchmarks)
    half = -special.stdtrit(np.min(freedoms), design.at_one_look(1 - GROUP_CONFIDENCE) / 2) * error
    overhead, low, high = percent(np.array([centre, centre - half, centre + half])).tolist()
    return GeometricMean(overhead, None, None) if np.isnan(half) else GeometricMean(overhead, low, high)
