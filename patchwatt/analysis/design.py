"""When a measurement looks at its data, and what looking repeatedly does to a p-value (Pocock's boundary)."""

import math
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special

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
