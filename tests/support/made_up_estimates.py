"""Estimates with chosen figures, for what only reads them."""

from dataclasses import replace

from patchwatt.analysis.estimates import Cause, Estimate, Ingredient


def estimated(pct, benchmark="pipe", **others):
    """On 4,000 cycles, with a range from half to twice as much."""
    low, high = sorted((pct / 2, pct * 2))
    verdict = "negligible" if max(-low, high) <= 1 else "higher" if pct > 0 else "lower"
    causes = (Cause((), (), (f"{benchmark}_write",), 40 * pct),)
    parts = (Ingredient("locked", 3, 30 * pct, "3 locked operations"), Ingredient("lfence", 1, 10 * pct, "1 fence"))
    figures = (4000, 40 * pct, pct, low, high, 1, causes, parts, (), 5120, 12)
    return replace(Estimate(benchmark, "write", "skylake", verdict, *figures, states=4), **others)
