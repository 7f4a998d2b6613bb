"""Whether what a change adds to the count of instructions holds in every start state."""


def is_unsteady(mean: float, low: float, high: float) -> bool:
    """Then the benchmark calls the changed functions more often in some states, whatever the change does."""
    return high - low > max(1, abs(mean))
