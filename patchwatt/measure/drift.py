"""Whether a machine still measures as it did, judged by its controls."""

from collections.abc import Sequence
from statistics import fmean, median, stdev

REFERENCE_CONTROLS = 3
_NOISIER = 3
_STANDARD_ERRORS = 3


def drift_of(controls: Sequence[Sequence[float]], limit_pct: float) -> str | None:
    """Takes each control's values, oldest first, and judges the last by the first few. Completes "It ..."."""
    *earlier, latest = controls
    reference = [values for values in earlier if len(values) > 1][:REFERENCE_CONTROLS]
    if not reference or len(latest) < 2:
        return None
    level, usual_spread = median(map(fmean, reference)), median(map(_spread_pct, reference))
    spread, moved = _spread_pct(latest), 100 * (fmean(latest) / level - 1)
    if spread > max(limit_pct, _NOISIER * usual_spread):
        return f"varies by {spread:.1f} % between boots, and used to vary by {usual_spread:.1f} %"
    error = ((spread**2 + usual_spread**2) / len(latest)) ** 0.5
    if abs(moved) > max(limit_pct, _STANDARD_ERRORS * error):
        return f"has moved by {moved:+.1f} % since the first controls"
    return None


def _spread_pct(values: Sequence[float]) -> float:
    return 100 * stdev(values) / fmean(values)
