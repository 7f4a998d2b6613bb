"""Estimates held against measurements on hardware. The fields are the keys in JSON, and the views' columns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One benchmark's estimate beside its measured runtime."""

    benchmark: str
    model: str
    machine: str
    estimated_pct: float
    estimated_low: float
    estimated_high: float
    measured_pct: float
    measured_low: float
    measured_high: float
    agrees: bool
    """The measurement's interval meets the estimate's range."""
    is_judged: bool
    """The measured effect is large enough to tell how far off the estimate is."""
    factor: float | None
    """The larger of the two over the smaller. None if it is not judged, or if the estimate lacks its sign."""
    is_audit: bool
    is_missed_cost: bool
    """The audit found an overhead beyond the margin."""


@dataclass(frozen=True)
class ModelError:
    """All the checks of one model on one machine."""

    machine: str
    model: str
    pairs: int
    agreeing: int
    judged: int
    median_factor: float | None
    """None if none is judged, or if the estimates of most of them lack their sign."""
    audits: int
    missed_costs: int
