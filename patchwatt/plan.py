"""How far a comparison is taken, and with which benchmarks."""

from dataclasses import astuple, dataclass
from enum import StrEnum

from patchwatt.hashing import hash_of


class Prefilter(StrEnum):
    TIERS = "tiers"
    """All three tiers, for followed and backfilled CVEs."""
    EXACT = "exact"
    """Without the base release's map, which saves nothing on a single change."""
    EXHAUSTIVE = "exhaustive"
    """Build and boot every pair, as the paper does."""
    NONE = "none"
    """Measure every benchmark."""


@dataclass(frozen=True)
class Plan:
    benchmarks: tuple[str, ...]
    prefilter: Prefilter
    threshold: int
    pairs: int
    """Pairs of boots. With none, the comparison ends after the prefilter."""

    @property
    def is_screened(self) -> bool:
        return self.prefilter in (Prefilter.TIERS, Prefilter.EXACT)

    @property
    def id(self) -> str:
        return hash_of(astuple(self))
